package server_test

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
)

const overBudget = "too much of the server's memory"

func TestWhatAJoinKeepsCountsAgainstItsSocket(t *testing.T) {
	_, node := start(t, "PGCAST_SOCKET_MEMORY_MB=2")
	// Each of these repeats one thing until it is refused.
	state := object{"event": "track", "payload": object{"pad": strings.Repeat("x", 65_000)}}
	for name, hold := range map[string]func(s *apptest.Socket, topic string) apptest.Frame{
		"refused entries": func(s *apptest.Socket, topic string) apptest.Frame {
			entry := object{"table": "none", "pad": strings.Repeat("x", 65_000)}
			return replyTo(s, s.Push(topic, "phx_join", object{"config": object{"postgres_changes": []object{entry}}}))
		},
		"presence": func(s *apptest.Socket, topic string) apptest.Frame {
			if reply := replyTo(s, s.Push(topic, "phx_join", object{"config": object{}})); reply.Get("status") != "ok" {
				return reply
			}
			return replyTo(s, s.Push(topic, "presence", state))
		},
	} {
		s, held := node.Dial(v2), 0
		for ; hold(s, name+strconv.Itoa(held)).Get("status") == "ok"; held++ {
			require.Less(t, held, 33, name)
		}
		require.Greater(t, held, 24, name)
		requireRefused(t, hold(s, name+"last"), overBudget)
		replyTo(s, s.Push(name+"0", "phx_leave", object{}))
		replyTo(s, s.Push(name+"1", "phx_leave", object{}))
		require.Equal(t, "ok", hold(s, name+"last").Get("status"), name)
	}
}

// replyTo passes over the frames that come before a reply.
func replyTo(s *apptest.Socket, ref string) apptest.Frame {
	for {
		if frame := s.Next(); frame.Event == "phx_reply" && frame.Ref == ref {
			return frame
		}
	}
}

func TestSocketsThatDoNotReadAreEvictedBeforeAnybodyElse(t *testing.T) {
	_, node := start(t, "PGCAST_MEMORY_MB=64")
	bystander := node.Dial(v2)
	bystander.Join("chat", "", object{"broadcast": object{"self": true}})
	// Each stays below the limit of its own queue. Together they are far above the node's budget.
	payload := make([]byte, 1_000_000)
	for n := range 8 {
		s, topic := node.Dial(v2), strconv.Itoa(n)
		s.Join(topic, "", object{"broadcast": object{"self": true}})
		for range 15 {
			if _, err := s.SendBinary("realtime:"+topic, "e", "", payload, false); err != nil {
				break // It has been evicted already.
			}
		}
		defer s.Conn.Close()
	}
	node.AwaitOutput("holds much of the memory")
	bystander.Broadcast("chat", "still here", nil)
	bystander.ExpectBroadcast("still here")
	node.Dial(v2).Join("chat", "", nil)
}

func TestARequestsBodyCountsAgainstTheNode(t *testing.T) {
	_, node := start(t, "PGCAST_MEMORY_MB=64")
	const uploads = 12
	statuses := make(chan int, uploads)
	for range uploads {
		conn, err := net.Dial("tcp", node.Addr)
		require.NoError(t, err)
		defer conn.Close()
		go func() {
			if response, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
				statuses <- response.StatusCode
			}
		}()
		// The last bytes never come. The write fails if this upload is the one that is evicted.
		_, _ = fmt.Fprintf(conn, "POST /api/broadcast HTTP/1.1\r\nHost: h\r\nApikey: %s\r\nContent-Length: 8000000\r\n\r\n%s",
			apptest.PublishableKey, strings.Repeat(" ", 7_000_000))
	}
	require.Equal(t, http.StatusServiceUnavailable, <-statuses)
	node.Dial(v2).Join("a", "", nil)
}

func TestBytesASecondAreLimitedAsMessagesAre(t *testing.T) {
	_, node := start(t, "PGCAST_BYTES_PER_SECOND=1000")
	s, other := node.Dial(v2), node.Dial(v2)
	s.Join("a", "", withAck)
	other.Join("b", "", withAck)
	largest := make([]byte, 3_000_000)
	require.Equal(t, "ok", s.Reply(s.BroadcastFrame("a", "e", "", largest, false)).Get("status"))
	refused := s.Reply(s.BroadcastFrame("a", "e", "", largest, false))
	require.Equal(t, "rate_limited", refused.Get("response.error"))
	requireRefused(t, refused, "Too many bytes per second; the limit is 1000")
	require.Equal(t, "ok", other.Reply(other.BroadcastFrame("b", "e", "", largest, false)).Get("status"))
}

func TestAllClientsWithNoSubjectShareOnePartOfTheBus(t *testing.T) {
	db, first := start(t, "PGCAST_SENDER_BUS_BYTES_PER_SECOND=2000")
	second := apptest.Serve(t, db)
	first.AwaitOutput("found another node")
	flooder, neighbour, ann, bob := first.Dial(v2), first.Dial(v2), first.Dial(v2), second.Dial(v2)
	flooder.Join("own", "", withAck)
	neighbour.Join("other", "", withAck)
	ann.Join("chat", apptest.Token(t, "ann"), withAck)
	bob.Join("chat", apptest.Token(t, "bob"), nil)

	payload := make([]byte, 45_000)
	require.Equal(t, "ok", flooder.Reply(flooder.BroadcastFrame("own", "e", "", payload, false)).Get("status"))
	requireRefused(t, neighbour.Reply(neighbour.BroadcastFrame("other", "e", "", payload, false)), "between servers")
	require.Equal(t, "ok", ann.Reply(ann.BroadcastFrame("chat", "hello", "", payload, false)).Get("status"))
	bob.ExpectBroadcast("hello")
}

func TestMembersThatAreFetchedFromAnotherNodeCountAgainstTheJoiner(t *testing.T) {
	db, first := start(t)
	second := apptest.Serve(t, db, "PGCAST_SENDER_BUS_BYTES_PER_SECOND=2000")
	member, joiner := first.Dial(v2), second.Dial(v2)
	member.Join("a", "", nil)
	replyTo(member, member.Push("a", "presence", object{"event": "track", "payload": object{"pad": strings.Repeat("x", 40_000)}}))
	for joins := 0; ; joins++ {
		require.Less(t, joins, 10)
		if reply := replyTo(joiner, joiner.Push("a", "phx_join", object{"config": withPresence("k", false)})); reply.Get("status") != "ok" {
			requireRefused(t, reply, "between servers")
			return
		}
	}
}

func TestAJoinLocksNoTableThatItsRoleCannotRead(t *testing.T) {
	db, node := start(t)
	db.Exec("create table secrets (id int primary key); alter publication supabase_realtime add table secrets")
	// Triggers cannot be made while this writer is open, so a join that tried would time out.
	defer db.Begin("insert into secrets values (1)")()
	s := node.Dial(v2)
	s.Join("named", "", object{"postgres_changes": []object{{"event": "*", "table": "secrets"}}})
	require.Contains(t, s.Expect("system").Get("message"), "may not select")
	s.Join("wildcard", "", object{"postgres_changes": []object{{"event": "*"}}})
	require.Equal(t, "ok", s.Expect("system").Get("status"))
}

func TestASlowFilterDelaysOnlyItsSender(t *testing.T) {
	db, node := start(t)
	db.Exec(`create table notes (id int primary key, body text); grant select on notes to anon, authenticated;
		alter publication supabase_realtime add table notes`)
	var slow []*apptest.Socket
	for n := range 10 {
		token := map[bool]string{true: apptest.Token(t, "eve")}[n%2 == 0]
		slow = append(slow, follow(t, node, token, object{"table": "notes", "filter": fmt.Sprintf(`body=match.^(a*)*(a*)*(a*)*\1\2\3(a*)\4b%d?$`, n)}))
	}
	ann := follow(t, node, apptest.Token(t, "ann"), object{"table": "notes", "filter": "body=like.a%"})
	db.Exec("insert into notes values (1, repeat('a', 100001) || 'b')")
	expectIDs(t, ann, 1)
	// Each of the others is ended once its filter has had its two seconds. Most have yet to get them.
	ended := 0
	for _, s := range slow {
		s.Push("none", "phx_leave", object{})
		if s.Next().Event != "phx_reply" {
			ended++
		}
	}
	require.Less(t, ended, len(slow)/2)
}
