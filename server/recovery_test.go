package server_test

import (
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
)

// A library is how one of Supabase's clients joins the topic "a", as its source has it.
type library struct{ version, join string }

var libraries = map[string]library{
	"Swift":  {v2, `["1","1","realtime:a","phx_join",{"config":{"broadcast":{"ack":false,"self":false},"presence":{"key":"","enabled":false},"postgres_changes":[],"private":false}}]`},
	"Kotlin": {v2, `["1","2","realtime:a","phx_join",{"config":{"broadcast":{"ack":false,"self":false},"presence":{"key":"","enabled":false},"postgres_changes":[],"private":false}}]`},
	"Dart":   {v1, `{"topic":"realtime:a","event":"phx_join","payload":{"config":{"broadcast":{"ack":false,"self":false},"presence":{"key":"","enabled":false},"postgres_changes":[],"private":false}},"ref":"1","join_ref":"1"}`},
	"C#":     {v1, `{"topic":"realtime:a","type":null,"event":"phx_join","payload":{"config":{"postgres_changes":[]}},"ref":"0b0e8f5e-7a34-4c0e-9a55-0f6f3f1c2d11","join_ref":"0b0e8f5e-7a34-4c0e-9a55-0f6f3f1c2d11"}`},
}

func (l library) tryJoin(s *apptest.Socket) apptest.Frame {
	s.SendText(l.join)
	return s.Expect("phx_reply")
}

// forceRejoin changes a watched table in a way that only a reload can follow.
const watchedOnA, forceRejoin = `create table items (id int primary key); select realtime.watch('items', 'a', private => false)`, "truncate items"

func TestAClientThatDoesNotRejoinIsMadeToReconnect(t *testing.T) {
	db, node := start(t, "PGCAST_REJOIN_TIMEOUT=3s")
	db.Exec(watchedOnA)
	// These two come first, so that their time is up before the others'.
	rejoining, leaving := node.Dial(v2), node.Dial(v2)
	for _, s := range []*apptest.Socket{rejoining, leaving} {
		s.Join("a", "", nil)
		s.Join("other", "", nil)
	}
	db.Exec(forceRejoin)
	expectRejoin(t, rejoining, "MessagesMissed")
	expectRejoin(t, leaving, "MessagesMissed")
	leaving.Reply(leaving.Push("a", "phx_leave", nil))
	rejoining.Join("a", "", nil)
	rejoining.Reply(rejoining.Push("a", "phx_leave", nil))
	rejoining.Expect("phx_close")

	idle := map[string]*apptest.Socket{}
	for name, library := range libraries {
		idle[name] = node.Dial(library.version)
		require.Equal(t, "[]", library.tryJoin(idle[name]).Get("response.postgres_changes"), name)
	}
	db.Exec(forceRejoin)
	for name, s := range idle {
		expectRejoin(t, s, "MessagesMissed")
		require.Equal(t, websocket.CloseServiceRestart, s.CloseCode().Code, name)
	}
	sendPublic(db, "other", "still here")
	rejoining.ExpectBroadcast("still here")
	leaving.ExpectBroadcast("still here")
}

func TestARefusedJoinClosesTheSocketOnlyIfThatCanHelp(t *testing.T) {
	_, node := start(t, "PGCAST_REJOIN_TIMEOUT=1s", "PGCAST_MAX_TOPICS=2", "PGCAST_JOINS_PER_SECOND=1")
	denied, full := node.Dial(v2), node.Dial(v2)
	requireRefused(t, denied.TryJoin("a", "", private), "Unauthorized")
	full.Join("b", "", nil)
	full.Join("c", "", nil)
	requireRefused(t, full.TryJoin("a", "", nil), "ChannelRateLimitReached")

	hasty := map[string]*apptest.Socket{}
	for name, library := range libraries {
		hasty[name] = node.Dial(library.version)
		for reply := library.tryJoin(hasty[name]); !strings.Contains(reply.Get("response.reason"), "ClientJoinRateLimitReached"); {
			require.Equal(t, "ok", reply.Get("status"), name)
			reply = library.tryJoin(hasty[name])
		}
	}
	for name, s := range hasty {
		require.Equal(t, websocket.CloseServiceRestart, s.CloseCode().Code, name)
	}
	denied.Sync()
	full.Sync()
}

func TestAJoinWaitsForATokenThatComesLate(t *testing.T) {
	db, node := start(t)
	grantByTable(db)
	grant(db, "ann", "a", "read broadcast", "write broadcast")
	grant(db, "bob", "a", "read broadcast", "write broadcast")
	db.Exec("create table notes (id int primary key); grant select on notes to authenticated; alter publication supabase_realtime add table notes")
	follow(t, node, apptest.Token(t, "ann"), object{"table": "notes"}) // The triggers take none of the token's time.
	watcher, late, switching, denied, acked := node.Dial(v2), node.Dial(v2), node.Dial(v2), node.Dial(v2), node.Dial(v2)
	watcher.Join("a", apptest.SecretKey, private)
	brief := briefToken(t, node, "ann")
	following := follow(t, node, brief, object{"table": "notes"})
	for _, s := range []*apptest.Socket{late, switching, denied} {
		s.Join("a", brief, private)
	}
	acked.Join("a", brief, privateWithAck)
	require.Contains(t, node.Events("/sse/a?private=true&apikey="+brief).Next().Data, "Token has expired")

	// This is more than the node keeps in memory for one subscriber.
	sendNumbered(db, "a", 1, 30, 50_000)
	db.Exec("insert into notes values (1)")
	expectNumbered(watcher, 1, 30)
	late.Push("a", "access_token", object{"access_token": brief}) // realtime-js 2.9 does this at each heartbeat.
	late.Broadcast("a", "held", object{})
	switching.Broadcast("a", "not bob's", object{})
	requireRefused(t, acked.Reply(acked.Broadcast("a", "refused", object{})), "Token has expired")
	for _, s := range []*apptest.Socket{late, switching, denied, following, watcher} {
		s.Sync()
	}

	denied.Push("a", "access_token", object{"access_token": apptest.Token(t, "eve")})
	expectClosed(t, denied, "permissions")
	switching.Push("a", "access_token", object{"access_token": apptest.Token(t, "bob")})
	expectNumbered(switching, 1, 30)
	switching.Sync()
	late.Push("a", "access_token", object{"access_token": apptest.Token(t, "ann")})
	expectNumbered(late, 1, 30)
	require.Equal(t, "ann", watcher.ExpectBroadcast("held").Get("meta.sender"))
	following.Push("db", "access_token", object{"access_token": apptest.Token(t, "ann")})
	// The change and the notice that the bindings were checked come in either order.
	require.ElementsMatch(t, []string{"system", "postgres_changes"}, []string{following.Next().Event, following.Next().Event})
}

func TestPresenceWithAKeyAloneIsEnabled(t *testing.T) {
	_, node := start(t)
	s := node.Dial(v1)
	s.Join("a", "", object{"presence": object{"key": ""}})
	s.Expect("presence_state")
	s.Join("b", "", object{"presence": object{"key": "", "enabled": false}})
	s.Join("c", "", object{"presence": nil})
	s.Sync()
}
