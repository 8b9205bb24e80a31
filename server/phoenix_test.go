package server_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestChannelLifeCycleOnTheWire(t *testing.T) {
	db, node := start(t)
	exchange := func(s *apptest.Socket, send string, want ...string) {
		t.Helper()
		s.SendText(send)
		for _, frame := range want {
			require.JSONEq(t, frame, string(s.Next().Raw))
		}
	}

	s := node.Dial(v2)
	exchange(s, `[null,"7","phoenix","heartbeat",{}]`, `[null,"7","phoenix","phx_reply",{"status":"ok","response":{}}]`)
	exchange(s, `["1","1","realtime:a","phx_join",{"config":{"broadcast":{"replication_ready":true}}}]`,
		`["1","1","realtime:a","phx_reply",{"status":"ok","response":{"postgres_changes":[]}}]`,
		`["1",null,"realtime:a","system",{"extension":"system","status":"ok","message":"Replication connection established","channel":"a"}]`)
	exchange(s, `["2","2","other:a","phx_join",{}]`, `["2","2","other:a","phx_reply",{"status":"error","response":{"reason":"unmatched topic"}}]`)
	exchange(s, `["2","3","realtime:b","broadcast",{}]`, `["2","3","realtime:b","phx_reply",{"status":"error","response":{"reason":"unmatched topic"}}]`)
	exchange(s, `["4","4","realtime:","phx_join",{}]`,
		`["4","4","realtime:","phx_reply",{"status":"error","response":{"reason":"TopicNameRequired: You must provide a topic name"}}]`)

	// A second join replaces the first, whose late leave is then ignored.
	exchange(s, `["5","5","realtime:a","phx_join",{}]`, `["5","5","realtime:a","phx_reply",{"status":"ok","response":{"postgres_changes":[]}}]`)
	exchange(s, `["1","6","realtime:a","phx_leave",{}]`)
	s.Sync()
	sendPublic(db, "a", "once")
	s.ExpectBroadcast("once")
	exchange(s, `["5","7","realtime:a","phx_leave",{}]`,
		`["5","7","realtime:a","phx_reply",{"status":"ok","response":{}}]`, `["5","5","realtime:a","phx_close",{}]`)
	exchange(s, `["5","8","realtime:a","phx_leave",{}]`, `["5","8","realtime:a","phx_reply",{"status":"ok","response":{}}]`)
	s.Join("b", "", nil)
	sendPublic(db, "a", "after the leave")
	sendPublic(db, "b", "next")
	s.ExpectBroadcast("next")

	old := node.Dial(v1)
	exchange(old, `{"topic":"realtime:a","event":"phx_join","payload":{},"ref":"1","join_ref":"1"}`,
		`{"topic":"realtime:a","event":"phx_reply","payload":{"status":"ok","response":{"postgres_changes":[]}},"ref":"1"}`)
	db.Exec(`select realtime.send('{"id": 1}', 'e', 'a', false)`)
	meta := pgtest.Value[string](db, "select json_build_object('id', id, 'xid', xid::text)::text from realtime.messages where event = 'e'")
	require.JSONEq(t, `{"topic":"realtime:a","event":"broadcast","ref":null,
		"payload":{"type":"broadcast","event":"e","payload":{"id":1},"meta":`+meta+`}}`, string(old.Next().Raw))
}

func TestEachPayloadGetsTheFrameThatClientsCanRead(t *testing.T) {
	db, node := start(t)
	long, odd := strings.Repeat("é", 200), "a\"\\\n<\u2028"
	modern, old := node.Dial(v2), node.Dial(v1)
	for _, topic := range []string{"a", long, odd} {
		modern.Join(topic, "", nil)
		old.Join(topic, "", nil)
	}
	db.Exec(`select realtime.send('{"n": 1}', 'object', 'a', false), realtime.send('[1]', 'array', 'a', false),
		realtime.send_binary('\x00ff', 'bytes', 'a', false), realtime.send_binary('', 'empty', 'a', false),
		realtime.send('{}', $1, 'a', false), realtime.send('{}', 'long topic', $1, false), realtime.send('1', $2, $2, false),
		realtime.send(to_jsonb(repeat('x', 2900000)), 'large', 'a', false)`, long, odd)
	db.Exec(`insert into realtime.messages (topic, extension, event, payload) values
		('a', 'other', null, '{}'), ('a', 'other', 'no payload', null), ('a', 'other', 'too large', to_jsonb(repeat('x', 3100000))),
		('a', 'other', 'unprintable', (select jsonb_agg(1e131000) from generate_series(1, 30)))`)

	object := modern.ExpectBroadcast("object")
	require.True(t, object.Binary)
	require.Equal(t, object.Get("meta.id"), object.Get("payload.id"))
	require.False(t, modern.ExpectBroadcast("array").Binary, "Swift takes only objects in a binary frame")
	require.Equal(t, []byte{0, 0xff}, modern.ExpectBroadcast("bytes").Bytes)
	require.Equal(t, []byte{}, modern.ExpectBroadcast("empty").Bytes)
	old.ExpectBroadcast("object")
	require.Equal(t, "[1]", old.ExpectBroadcast("array").Get("payload"))
	for _, s := range []*apptest.Socket{modern, old} {
		require.False(t, s.ExpectBroadcast(long).Binary)
		require.Equal(t, "realtime:"+long, s.ExpectBroadcast("long topic").Topic)
		require.Equal(t, "realtime:"+odd, s.ExpectBroadcast(odd).Topic)
		require.Len(t, s.ExpectBroadcast("large").Get("payload"), 2900000)
		require.Equal(t, "payload_too_large", s.ExpectBroadcast("too large").Get("payload.error"))
		require.Equal(t, "payload_too_large", s.ExpectBroadcast("unprintable").Get("payload.error"))
	}
	node.AwaitOutput("a binary message needs vsn 2.0.0")
}

func TestClientBroadcasts(t *testing.T) {
	_, node := start(t)
	quiet, echoing, old, hidden := node.Dial(v2), node.Dial(v2), node.Dial(v1), node.Dial(v2)
	quiet.Join("a", "", nil)
	echoing.Join("a", "", object{"broadcast": object{"self": "true", "ack": true}})
	old.Join("a", "", nil)
	hidden.Join("a", apptest.SecretKey, private)

	quiet.BroadcastFrame("a", "json", `{"secret":1}`, []byte(`{"n":1}`), true)
	require.Equal(t, "\x04\x0a\x04\x0d\x01realtime:ajson"+`{"sender":""}{"n":1}`, string(echoing.Next().Raw))
	require.JSONEq(t, `{"type":"broadcast","event":"json","payload":{"n":1},"meta":{"sender":""}}`, old.Next().Payload.Raw)
	quiet.BroadcastFrame("a", "bytes", "", []byte{1, 2}, false)
	require.Equal(t, []byte{1, 2}, echoing.Next().Bytes)
	quiet.Sync()

	ref := echoing.Broadcast("a", "text", object{"n": 2})
	for _, s := range []*apptest.Socket{echoing, quiet, old} {
		require.Equal(t, "2", s.ExpectBroadcast("text").Get("payload.n"))
	}
	require.Equal(t, "ok", echoing.Reply(ref).Get("status"))
	hidden.Sync()
}

// The frames are as each client library writes them.
func TestOtherClientLibraries(t *testing.T) {
	db, node := start(t)
	grantByTable(db)
	grant(db, "ann", "k", "read broadcast")
	token := apptest.Token(t, "ann")

	t.Run("Swift", func(t *testing.T) {
		s := node.Dial(v2)
		s.SendText(`["1","1","realtime:s","phx_join",{"config":{"broadcast":{"ack":false,"self":true},"presence":{"key":"","enabled":false},"postgres_changes":[],"private":false}}]`)
		require.True(t, s.Reply("1").Payload.Get("response.postgres_changes").IsArray())
		s.BroadcastFrame("s", "scalar", "", []byte(`7`), true)
		require.False(t, s.ExpectBroadcast("scalar").Binary)
	})
	t.Run("Dart", func(t *testing.T) {
		s := node.Dial(v2)
		s.Join("d", "", object{"broadcast": object{"self": true}})
		s.SendText(`["1","2","realtime:d","broadcast",{"x":1,"type":"broadcast","event":"flat"}]`)
		require.Equal(t, `[null,null,"realtime:d","broadcast",{"x":1,"type":"broadcast","event":"flat","meta":{"sender":""}}]`, string(s.Next().Raw))
	})
	t.Run("Kotlin", func(t *testing.T) {
		s := node.Dial(v2)
		s.SendText(`["j","1","realtime:k","phx_join",{"access_token":"` + token + `","config":{"private":true}}]`)
		reply := s.Reply("1")
		require.Equal(t, []string{"j", "ok"}, []string{reply.JoinRef, reply.Get("status")})
		// Neither a second join nor a denied send may draw a frame that it would act on.
		s.SendText(`["k","2","realtime:k","phx_join",{"access_token":"` + token + `","config":{"private":true}}]`)
		s.Reply("2")
		s.SendText(`["k","3","realtime:k","broadcast",{"type":"broadcast","event":"e","payload":{}}]`)
		s.SendText(`[null,"4","realtime:k","access_token",{"access_token":"` + apptest.Token(t, "ann", object{"v": 2}) + `"}]`)
		s.SendText(`[null,"5","realtime:k","phx_leave",{}]`)
		s.Reply("5")
		require.Equal(t, "k", s.Expect("phx_close").JoinRef)
	})
	t.Run("Python", func(t *testing.T) {
		s := apptest.DialURL(t, websocket.DefaultDialer, "ws://"+node.Addr+"/realtime/v1/websocket?apikey="+apptest.PublishableKey, v1)
		s.SendText(`{"topic":"phoenix","event":"heartbeat","payload":{},"ref":null,"join_ref":null}`)
		require.JSONEq(t, `{"topic":"phoenix","event":"phx_reply","payload":{"status":"ok","response":{}},"ref":null}`, string(s.Next().Raw))
		s.SendText(`{"topic":"realtime:p","event":"phx_join","payload":{"config":{"broadcast":null,"presence":null,"private":false}},"ref":"1","join_ref":null}`)
		require.Equal(t, "ok", s.Reply("1").Get("status"))
		sendPublic(db, "p", "e")
		require.Contains(t, string(s.Next().Raw), `"ref":null`)
		s.SendText(`{"topic":"realtime:p","event":"access_token","payload":{"access_token":"b.a.d"},"ref":"2","join_ref":null}`)
		require.JSONEq(t, `{"extension":"system","status":"error","message":"The token provided is not a valid JWT","channel":"p"}`, s.Expect("system").Payload.Raw)
	})
	t.Run("C#", func(t *testing.T) {
		const ref = "6f9619ff-8b86-d011-b42d-00cf4fc964ff"
		s := node.Dial(v1)
		s.SendText(`{"topic":"realtime:c","type":null,"event":"phx_join","payload":{"config":{"broadcast":{"self":true,"ack":false},"presence":{"key":""},"postgres_changes":[]}},"ref":"` + ref + `","join_ref":"` + ref + `"}`)
		require.Equal(t, "ok", s.Reply(ref).Get("status"))
		s.Expect("presence_state")
		s.SendText(`{"topic":"realtime:c","event":"access_token","payload":{"access_token":"` + token + `"},"ref":"a"}`)
		s.SendText(`{"topic":"realtime:c","type":"broadcast","event":"broadcast","payload":{"event":"e","payload":{"n":1}},"ref":"b"}`)
		s.ExpectBroadcast("e")
		s.SendText(`{"topic":"realtime:c","event":"phx_leave","payload":null,"ref":"c"}`)
		s.Reply("c")
		require.Equal(t, ref, s.Expect("phx_close").Ref)
	})
}

func TestMalformedFramesAreExplainedAndDisturbNobody(t *testing.T) {
	_, node := start(t)
	s, bystander := node.Dial(v2), node.Dial(v2)
	s.Join("a", "", nil)
	bystander.Join("a", "", nil)
	for frame, want := range map[string]string{
		`hello`:                         "not valid JSON",
		`{"topic":"a","event":"b"}`:     "is the array",
		`[null,null,"a","b"]`:           "is the array",
		`[null,null,1,"b",{}]`:          "must be strings",
		"[null,null,\"\xff\",\"b\",{}]": "UTF-8",
		strings.Repeat("[", 4_000_000):  "nested more than 128",
	} {
		s.SendText(frame)
		requireRefused(t, s.Next(), want)
	}
	for frame, want := range map[string]string{"": "kind 3", "\x02\x00\x00\x00\x00\x00\x00": "kind 3", "\x03\x00\x00\x09\x00\x00\x00a": "as long as"} {
		require.NoError(t, s.Conn.WriteMessage(websocket.BinaryMessage, []byte(frame)))
		requireRefused(t, s.Next(), want)
	}
	s.BroadcastFrame("a", "e", "", []byte(`{}]`), true)
	require.Contains(t, s.Expect("pgcast:error").Get("reason"), "not valid JSON")

	s.Broadcast("a", "still here", nil)
	bystander.ExpectBroadcast("still here")
}

func TestAFrameThatIsTooDeepIsAnsweredUnderItsRef(t *testing.T) {
	_, node := start(t)
	var deep any
	for range 129 {
		deep = []any{deep}
	}
	for _, version := range []string{v1, v2} {
		s := node.Dial(version)
		requireRefused(t, s.TryJoin("a", "", object{"extra": deep}), "InvalidRequest: The frame is nested more than 128")
		s.Join("a", "", withAck)
		requireRefused(t, s.Reply(s.Broadcast("a", "e", deep)), "nested more than 128")
		requireRefused(t, s.Reply(s.Push("a", "presence", object{"event": "track", "payload": object{"a": deep}})), "nested more than 128")
		s.Join("b", "", nil)
		s.Broadcast("b", "e", deep)
		require.Contains(t, s.Expect("pgcast:error").Get("reason"), "nested more than 128")
	}
}

func TestTheRootSaysWhereToGo(t *testing.T) {
	_, node := start(t)
	requireResponse(t, node.Request(http.MethodGet, "/", ""), http.StatusOK, "/admin/")
}

func TestHandshakeRefusalsNameTheCause(t *testing.T) {
	_, node := start(t)
	expired := apptest.Token(t, "ann", object{"exp": 1})
	for query, want := range map[string]string{
		"":                  "API key is missing",
		"apikey=nonsense":   "not a valid JWT",
		"apikey=" + expired: "Token has expired",
		"apikey=" + expired[:len(expired)-4] + "AAAA": "signature",
	} {
		response := node.Request(http.MethodGet, "/realtime/v1/websocket?"+query, "")
		require.Equal(t, http.StatusUnauthorized, response.Status)
		require.Contains(t, response.Body, want)
	}
	response := node.Request(http.MethodGet, "/realtime/v1/websocket?vsn=3.0.0&apikey="+apptest.PublishableKey, "")
	require.Equal(t, http.StatusForbidden, response.Status)
	require.Contains(t, response.Body, "vsn")
	require.Equal(t, http.StatusBadRequest, node.Request(http.MethodGet, "/websocket?apikey="+apptest.PublishableKey, "").Status)
	require.NotContains(t, node.Output(), expired[:20])
}

func TestAnyHostAndEitherPrefixWork(t *testing.T) {
	_, node := start(t)
	for _, prefix := range []string{"/realtime/v1", ""} {
		for _, path := range []string{"/websocket", "/socket/websocket"} {
			s := apptest.DialURL(t, websocket.DefaultDialer, "ws://"+node.Addr+prefix+path+"?apikey=overridden", v1,
				"Host", "project.example.com", "Origin", "https://app.example.org", "X-Forwarded-Proto", "https", "X-Api-Key", apptest.PublishableKey)
			s.Join("a", "", nil)
			require.Equal(t, http.StatusAccepted, postJSON(node, prefix+"/api/broadcast/a/events/e", "{}", "Host", "other.example.com:8443").Status)
			s.ExpectBroadcast("e")
		}
	}
}

func TestAnsweringPingsKeepsASocketOpenWithoutHeartbeats(t *testing.T) {
	db, node := start(t, "PGCAST_PING_INTERVAL=2s")
	// Nothing slow may come between a ping and its answer: neither the node's start nor a new connection.
	awaitReadiness(t, node, http.StatusOK, "ok")
	commit := db.Begin("select realtime.send('{}', 'after four pings', 'a', false)")
	tab, dead := node.Dial(v2), node.Dial(v2)
	tab.Join("a", "", nil)
	dead.Conn.SetPingHandler(func(string) error { return nil })
	pings := 0
	tab.Conn.SetPingHandler(func(data string) error {
		if pings++; pings == 4 {
			defer commit()
		}
		return tab.Conn.WriteControl(websocket.PongMessage, []byte(data), time.Time{})
	})
	tab.ExpectBroadcast("after four pings")
	require.Contains(t, dead.CloseCode().Text, "no answer to pings")
}

func TestAnsweringPingsDoesNotKeepAnUnfinishedMessageOpen(t *testing.T) {
	_, node := start(t, "PGCAST_PING_INTERVAL=1s")
	s := node.Dial(v2)
	const firstFragment = "\x01\x81\x00\x00\x00\x00["
	_, err := s.Conn.NetConn().Write([]byte(firstFragment))
	require.NoError(t, err)
	require.Equal(t, websocket.CloseTryAgainLater, s.CloseCode().Code)
}
