package sql_test

import (
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestHeartbeatListsTheOtherLiveNodes(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	peersOf := func(node uuid.UUID) int {
		return pgtest.Value[int](db, `select count(*) from realtime._heartbeat($1, 'host', 'v1', '1s', 'postgres', '{"sockets": 3}')`, node)
	}
	a, b := uuid.New(), uuid.New()
	require.Zero(t, peersOf(a))
	require.Equal(t, 1, peersOf(b))
	require.Equal(t, 6, pgtest.Value[int](db, "select sum((stats->>'sockets')::int) from realtime.nodes"))
	db.Exec("update realtime.nodes set last_seen = now() - realtime._node_timeout() where id = $1", b)
	require.Zero(t, peersOf(a))
}
