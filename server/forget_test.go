package server_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestForgetErasesOneTopicAndBreaksNoOtherTopicsCursor(t *testing.T) {
	db, node := start(t)
	before, publicBefore := resume(node.Dial(v2), "a", "").Get("response.cursor"), resumePublic(node.Dial(v2), "a", "").Get("response.cursor")
	db.Exec(`select realtime.send('{"secret": 1}', 'e', 'a'), realtime.send('{"secret": 1}', 'e', 'a', false), realtime.send_binary('secret', 'e', 'a');
		insert into realtime.messages (topic, extension, event, payload, private, sender) values ('a', 'broadcast', 'e', '{}', true, 'secret')`)
	// Both of these cursors are anchored on a row that is about to be erased.
	other, upToDate := resume(node.Dial(v2), "b", "").Get("response.cursor"), resume(node.Dial(v2), "a", "").Get("response.cursor")
	sendPrivate(db, "b", "kept")

	db.Exec("begin; select realtime.forget('a'); select realtime.send('{}', 'after', 'a'); commit")
	require.Zero(t, pgtest.Value[int](db, `select count(*) from realtime.messages
		where concat(payload, sender) like '%secret%' or binary_payload is not null`))

	s := node.Dial(v2)
	require.Equal(t, "false", resume(s, "b", other).Get("response.gap"))
	s.ExpectBroadcast("kept")
	for cursor, gap := range map[string]string{before: "true", upToDate: "false"} {
		require.Equal(t, gap, resume(s, "a", cursor).Get("response.gap"))
		s.ExpectBroadcast("after")
	}
	s.Join("a", apptest.SecretKey, replaying(object{"since": 0}))
	s.ExpectBroadcast("after")
	require.Equal(t, "true", resumePublic(s, "a", publicBefore).Get("response.gap"))

	// A subscriber that was still due a message learns that it is gone.
	db.Exec(`begin; select realtime.send('{"secret": 1}', 'unread', 'a', false); select realtime.forget('a'); commit`)
	require.JSONEq(t, `{"error": "forgotten"}`, s.ExpectBroadcast("unread").Get("payload"))
	require.Zero(t, pgtest.Value[int](db, "select realtime.forget('a')"))
	require.False(t, pgtest.Value[bool](db, "select has_function_privilege('authenticated', 'realtime.forget(text)', 'execute')"))
}
