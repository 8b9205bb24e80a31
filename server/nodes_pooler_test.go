//go:build pgbouncer

package server_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
)

func TestForwardBehindAPoolerNeedsAListenURL(t *testing.T) {
	db := forwardingDatabase(t)
	pooled := "DATABASE_URL=" + db.Pooled(2).URL
	result := apptest.Run(t, pooled, "PGCAST_JWT_SECRET="+apptest.JWTSecret, "serve", "--addr", "127.0.0.1:0", "--forward", "jobs")
	require.NotZero(t, result.Code)
	require.Contains(t, result.Stderr, "set PGCAST_LISTEN_URL")

	s := joinPrivately(t, apptest.Serve(t, db, pooled, "PGCAST_LISTEN_URL="+db.URL, "PGCAST_FORWARD=jobs"), "jobs")
	db.Exec("notify jobs")
	s.ExpectBroadcast("notify")
}

func TestNodesReachEachOtherThroughAPooler(t *testing.T) {
	db := forwardingDatabase(t)
	pooled := "DATABASE_URL=" + db.Pooled(2).URL
	near, far := apptest.Serve(t, db, pooled).Dial(v2), apptest.Serve(t, db, pooled).Dial(v2)
	near.Join("a", "", withPresence("ann", false))
	near.Expect("presence_state")
	track(near, object{})
	near.Expect("presence_diff")
	far.Join("a", "", withPresence("bob", false))
	require.NotEmpty(t, far.Expect("presence_state").Get("ann"))
	near.Broadcast("a", "e", object{})
	far.ExpectBroadcast("e")
}
