package cluster_test

import (
	"bytes"
	"net/http"
	"strconv"
	"strings"
	"testing"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"pgcast/bridge"
	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestBroadcastsCrossNodes(t *testing.T) {
	onEachBus(t, func(t *testing.T, c *cluster) {
		a := c.serve()
		sender, neighbour := join(a, "x", "y"), join(a, "x")
		// The first node was alone until now, and the join is all that is waited for.
		b := c.serve()
		far := join(b, "x", "y")
		sender.Broadcast("x", "first", object{"n": 1})
		require.Equal(t, string(neighbour.ExpectBroadcast("first").Raw), string(far.ExpectBroadcast("first").Raw))
		sender.Push("x", "broadcast", object{"type": "broadcast", "event": "flat", "own": true})
		require.Equal(t, string(neighbour.ExpectBroadcast("flat").Raw), string(far.ExpectBroadcast("flat").Raw))
		require.NoError(t, neighbour.Conn.Close())

		for n := range 1500 {
			sender.Broadcast([]string{"x", "y", "y"}[n%3], strconv.Itoa(n), object{})
		}
		for n := range 1500 {
			far.ExpectBroadcast(strconv.Itoa(n))
		}

		for _, size := range []int{0, 1, 8001, bridge.MaxPayloadBytes} {
			payload := bytes.Repeat([]byte{0xff}, size)
			far.BroadcastFrame("y", "bytes", "", payload, false)
			require.True(t, bytes.Equal(payload, sender.ExpectBroadcast("bytes").Bytes), "%d bytes", size)
		}

		post := func(path, body string) {
			response := a.Request(http.MethodPost, "/api/broadcast/"+path, body, "apikey", apptest.SecretKey, "Content-Type", "application/json")
			require.Equal(t, http.StatusAccepted, response.Status, response.Body)
		}
		text := strings.Repeat("x", bridge.MaxPayloadBytes-100)
		post("x/events/secret?private=true", "{}")
		post("x/events/rest", `{"text":"`+text+`"}`)
		require.Len(t, far.ExpectBroadcast("rest").Get("payload.text"), len(text))
		sender.ExpectBroadcast("rest")
		far.Sync()
		sender.Sync()
	})
}

func TestNodesThatStartTogetherFindEachOther(t *testing.T) {
	onEachBus(t, func(t *testing.T, c *cluster) {
		nodes := []*apptest.Node{c.serve(), c.serve(), c.serve()}
		var sockets []*apptest.Socket
		for _, node := range nodes {
			sockets = append(sockets, join(node, "x"))
		}
		expectAllToReachAll(sockets)
	})
}

func TestARevocationReachesEveryNode(t *testing.T) {
	onEachBus(t, func(t *testing.T, c *cluster) {
		c.db.Exec(`create table members as select 'ann' as name; grant select on members to authenticated;
			create policy members on realtime.messages for select using (realtime.subject() in (select name from members))`)
		sockets := []*apptest.Socket{c.serve().Dial(apptest.V2), c.serve().Dial(apptest.V2)}
		for _, s := range sockets {
			s.Join("x", apptest.Token(t, "ann"), object{"private": true})
		}
		c.db.Exec("delete from members; select realtime.revoke('x', 'ann'); select realtime.send('{}', 'after', 'x')")
		for _, s := range sockets {
			s.Expect("system")
			s.Expect("phx_close")
		}
	})
}

func TestWhatIsSentDuringAShortOutageArrivesAfterIt(t *testing.T) {
	onEachBus(t, func(t *testing.T, c *cluster) {
		a, partition := c.serveBehindProxy()
		sender, far := join(a, "x"), join(c.serve(), "x")
		heal := partition()
		for n := range 10 {
			sender.Broadcast("x", strconv.Itoa(n), object{})
		}
		sender.Sync()
		heal()
		for n := range 10 {
			far.ExpectBroadcast(strconv.Itoa(n))
		}
	})
}

func TestOnlyThoseWhoMissedABroadcastAreTold(t *testing.T) {
	onEachBus(t, func(t *testing.T, c *cluster) {
		a, partition := c.serveBehindProxy()
		sender, neighbour, far := join(a, "x", "quiet"), join(a, "x"), join(c.serve(), "x", "quiet")
		heal := partition()
		sender.Broadcast("x", "lost", object{})
		neighbour.ExpectBroadcast("lost")
		a.AwaitOutput(`"dropped":1\b`)
		require.Contains(t, scrape(t, a), `pgcast_bus_drops_total{reason="send_failed"} 1`+"\n")
		heal()
		expectRejoin(t, far, "x")
		sender.Broadcast("quiet", "later", object{})
		far.ExpectBroadcast("later")
		neighbour.Sync()
	})
}

func TestANodeThatWasCutOffMissesNothingSilently(t *testing.T) {
	onEachBus(t, func(t *testing.T, c *cluster) {
		sender, witness := join(c.serve(), "x"), join(c.serve(), "x")
		b, partition := c.serveBehindProxy()
		far := join(b, "x")
		heal := partition()
		sender.Broadcast("x", "during", object{})
		witness.ExpectBroadcast("during")
		if c.nats == nil {
			heal()
			far.ExpectBroadcast("during") // The table has kept it.
			return
		}
		heal()
		expectRejoin(t, far, "x")
	})
}

func TestANodeThatWasGivenUpForDeadTellsItsSubscribers(t *testing.T) {
	onEachBus(t, func(t *testing.T, c *cluster) {
		b, partition := c.serveBehindProxy()
		far, a := join(b, "x"), c.serve()
		sender := join(a, "x")
		heal := partition()
		a.AwaitOutput("another node has gone")
		sender.Broadcast("x", "while alone", object{})
		sender.Sync()
		heal()
		expectRejoin(t, far, "x")
	})
}

func TestNATSBringsANodeOnlyItsOwnTopics(t *testing.T) {
	c := newCluster(t).withNATS()
	sender, far := join(c.serve(), "wanted", "unwanted", "left"), join(c.serve(), "wanted", "left")
	far.Reply(far.Push("left", "phx_leave", nil))
	far.Expect("phx_close")
	far.Join("after leaving", "", nil)
	for _, topic := range []string{"unwanted", "left", "wanted"} {
		sender.BroadcastFrame(topic, topic, "", make([]byte, 100_000), false)
	}
	far.ExpectBroadcast("wanted")
	var traffic *natsserver.Varz
	pgtest.Until(t, "NATS has counted what it passed on", func() bool {
		traffic, _ = c.nats.Varz(&natsserver.VarzOptions{})
		return traffic.InBytes > 300_000
	})
	require.Less(t, traffic.OutBytes, int64(150_000))
	require.Zero(t, pgtest.Value[int](c.db, "select count(*) from realtime.bus"))
}

func TestOtherUsersOfNATSCanNeitherReadNorRepeat(t *testing.T) {
	c := newCluster(t).withNATS()
	sender, far := join(c.serve(), "hunter2"), join(c.serve(), "hunter2")
	other, err := nats.Connect(c.nats.ClientURL(), nats.NoEcho())
	require.NoError(t, err)
	defer other.Close()
	everything, err := other.SubscribeSync(">")
	require.NoError(t, err)
	require.NoError(t, other.Flush())

	sender.Broadcast("hunter2", "once", strings.Repeat("hunter2", 1000))
	far.ExpectBroadcast("once")
	m := &nats.Msg{}
	for len(m.Data) < 7000 {
		m, err = everything.NextMsg(pgtest.Patience)
		require.NoError(t, err)
		require.NotContains(t, m.Subject+string(m.Data), "hunter2")
	}
	for _, data := range [][]byte{m.Data, m.Data[:100], {}} {
		require.NoError(t, other.Publish(m.Subject, data))
	}
	require.NoError(t, other.Flush())
	sender.Broadcast("hunter2", "next", object{})
	far.ExpectBroadcast("next")
}

func TestARollingChangeOfTheBusLosesNothing(t *testing.T) {
	t.Parallel()
	for _, target := range []string{"nats", "postgres"} {
		t.Run("to "+target, func(t *testing.T) {
			c := newCluster(t).withNATS()
			before, after := []string{"PGCAST_NATS_URL="}, []string{}
			if target == "postgres" {
				before, after = after, before
			}
			nodes := []*apptest.Node{c.serve(before...), c.serve(before...)}
			sockets := []*apptest.Socket{join(nodes[0], "x"), join(nodes[1], "x")}
			members := []*member{enter(t, nodes[0], "0").track("1"), enter(t, nodes[1], "1").track("1")}
			present := []string{"0=1", "1=1"}
			for _, key := range []string{"2", "3"} {
				node := c.serve(after...)
				nodes, sockets = append(nodes, node), append(sockets, join(node, "x"))
				members, present = append(members, enter(t, node, key).track("1")), append(present, key+"=1")
				for _, m := range members {
					m.await(t, present...)
				}
				expectAllToReachAll(sockets)
				nodes[0].Stop()
				nodes, sockets, members, present = nodes[1:], sockets[1:], members[1:], present[1:]
			}
			expectAllToReachAll(sockets)
			for i, m := range members {
				m.await(t, present...)
				sockets[i].Sync()
			}
			if target == "nats" {
				nodes[0].AwaitOutput(`(?s)"another node has gone","bus":"postgres".*"another node has gone","bus":"postgres"`)
				c.db.Exec("delete from realtime.bus")
				sockets[0].BroadcastFrame("x", "large", "", make([]byte, 100_000), false)
				sockets[1].ExpectBroadcast("large")
				nodes[0].Stop()
				require.Zero(t, pgtest.Value[int](c.db, "select count(*) from realtime.bus where length(packet) > 100000"), "the table is out of use")
			}
		})
	}
}

func TestNodesOnUnconnectedNATSServersSaySo(t *testing.T) {
	c := newCluster(t)
	near, far := c.withNATS().serve(withMetrics), c.withNATS().serve()
	s := join(near, "x")
	near.AwaitOutput("cannot be heard on the bus")
	require.Contains(t, scrape(t, near), "pgcast_bus_unheard_nodes 1\n")
	far.Stop()
	expectRejoin(t, s, "x")
	near.AwaitOutput("another node has gone")
	require.Contains(t, scrape(t, near), "pgcast_bus_unheard_nodes 0\n")
}

func TestABadNATSURLIsRefusedWithoutItsPassword(t *testing.T) {
	c := newCluster(t)
	for _, url := range []string{"nats://user:hunter2%zz@127.0.0.1:port", "nats://user:hunter2@" + c.db.Pool.Config().ConnConfig.Host + ":" + strconv.Itoa(c.db.Server.Port())} {
		result := apptest.Run(t, "DATABASE_URL="+c.db.URL, "PGCAST_JWT_SECRET="+apptest.JWTSecret, "PGCAST_NATS_URL="+url, "serve", "--addr", "127.0.0.1:0")
		require.NotZero(t, result.Code)
		require.Contains(t, result.Stderr, "PGCAST_NATS_URL")
		require.NotContains(t, result.Stderr, "hunter2")
	}
}
