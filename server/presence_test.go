package server_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
)

func withPresence(key string, isPrivate bool) object {
	return object{"private": isPrivate, "presence": object{"key": key, "enabled": true}}
}

func track(s *apptest.Socket, state any) string {
	return s.Push("a", "presence", object{"type": "presence", "event": "track", "payload": state})
}

func TestPresence(t *testing.T) {
	_, node := start(t)
	tab, otherTab, watcher := node.Dial(v2), node.Dial(v1), node.Dial(v2)
	watcher.Join("a", "", nil)
	tab.Join("a", "", withPresence("ann", false))
	require.Equal(t, `["1",null,"realtime:a","presence_state",{}]`, string(tab.Next().Raw))

	ref := track(tab, object{"at": 1, "phx_ref": "forged"})
	own := tab.Expect("presence_diff")
	tab.Reply(ref)
	first := own.Get("joins.ann.metas.0.phx_ref")
	require.JSONEq(t, `{"joins":{"ann":{"metas":[{"phx_ref":"`+first+`","at":1}]}},"leaves":{}}`, watcher.Expect("presence_diff").Payload.Raw)
	require.NotEqual(t, "forged", first)
	tab.Reply(track(tab, object{"at": 1, "phx_ref": "forged"}))
	track(tab, object{"at": 2})
	changed := watcher.Expect("presence_diff")
	require.Equal(t, []string{first, first, "2"},
		[]string{changed.Get("leaves.ann.metas.0.phx_ref"), changed.Get("joins.ann.metas.0.phx_ref_prev"), changed.Get("joins.ann.metas.0.at")})

	otherTab.Join("a", "", withPresence("ann", false))
	require.Equal(t, "[2]", otherTab.Expect("presence_state").Get("ann.metas.#.at"))
	requireRefused(t, otherTab.Reply(track(otherTab, []int{1})), "Presence track payload must be a map")
	requireRefused(t, otherTab.Reply(track(otherTab, object{"big": strings.Repeat("x", 70_000)})), "Track message size exceeded")
	track(otherTab, object{"at": 3})
	watcher.Expect("presence_diff")
	late := node.Dial(v2)
	late.Join("a", "", withPresence("", false))
	require.Equal(t, "[2,3]", late.Expect("presence_state").Get("ann.metas.#.at"))
	track(late, object{})
	require.Regexp(t, `^\{"[0-9a-f-]{36}":`, watcher.Expect("presence_diff").Get("joins"))

	tab.Push("a", "presence", object{"event": "untrack"})
	require.Equal(t, "2", watcher.Expect("presence_diff").Get("leaves.ann.metas.0.at"))
	require.NoError(t, otherTab.Conn.Close())
	require.Equal(t, "3", watcher.Expect("presence_diff").Get("leaves.ann.metas.0.at"))
	late.Push("a", "phx_leave", nil)
	require.NotEqual(t, "{}", watcher.Expect("presence_diff").Get("leaves"))
}

func TestPresenceHasRightsOfItsOwn(t *testing.T) {
	db, node := start(t)
	grantByTable(db)
	grant(db, "member", "a", "read presence", "write presence")
	grant(db, "watcher", "a", "read presence")
	grant(db, "listener", "a", "read broadcast", "write broadcast")
	member, watcher, listener, public := node.Dial(v2), node.Dial(v2), node.Dial(v2), node.Dial(v2)
	requireRefused(t, member.TryJoin("a", apptest.Token(t, "member"), private), denied)
	member.Join("a", apptest.Token(t, "member"), withPresence("m", true))
	watcher.Join("a", apptest.Token(t, "watcher"), withPresence("w", true))
	listener.Join("a", apptest.Token(t, "listener"), withPresence("l", true))
	public.Join("a", "", nil)
	watcher.Expect("presence_state")

	requireRefused(t, watcher.Reply(track(watcher, object{})), "permissions")
	requireRefused(t, listener.Reply(track(listener, object{})), "permissions")
	sendPrivate(db, "a", "e")
	listener.ExpectBroadcast("e")
	track(member, object{})
	require.NotEmpty(t, watcher.Expect("presence_diff").Get("joins.m"))
	listener.Sync()
	public.Sync()

	db.Exec("delete from grants where (subject, action) = ('member', 'write presence'); select realtime.revoke('a', 'member')")
	require.NotEmpty(t, watcher.Expect("presence_diff").Get("leaves.m"))
}
