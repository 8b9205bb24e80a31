package server_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestARevocationReachesAJoinToANodeThatIsStarting(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	grantByTable(db)
	grant(db, "ann", "a", "read broadcast", "write broadcast")
	firstMark := db.NewGate("trigger")
	db.Exec(`alter function realtime.take_mark rename to ungated_mark;
		create function realtime.take_mark(text,
			out snapshot text, out assigned integer, out seq bigint, out inserted_at timestamptz, out removals bigint,
			out server text, out floor bigint)
		language sql as 'select pg_advisory_xact_lock_shared(1); select * from realtime.ungated_mark($1)';
		grant execute on function realtime.take_mark to public`)
	node, ann := apptest.Serve(t, db), apptest.Token(t, "ann")
	firstMark.Await()
	s := node.Dial(v2)
	ref := s.Push("a", "phx_join", object{"access_token": ann, "config": private})
	// Checks of the policies that queue behind the join's, should that not wait for the mark.
	for range 10 {
		require.Equal(t, http.StatusAccepted, postToChat(node, ann, "/a/events/e?private=true", "{}").Status)
	}

	db.Exec("delete from grants; select realtime.revoke('a', 'ann')")
	firstMark.Open()
	reply := s.Reply(ref)
	sendPrivate(db, "a", "secret")
	if reply.Get("status") == "ok" {
		expectClosed(t, s, "permissions")
	} else {
		requireRefused(t, reply, denied)
	}
}
