package feed

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestThePollIsPreparedOnADirectConnection(t *testing.T) {
	t.Parallel()
	feed := newTestFeed(t, pgtest.New(t), PageRows)
	var prepared []string
	require.NoError(t, feed.pool.QueryRow(t.Context(), "select array(select statement from pg_prepared_statements)").Scan(&prepared))
	require.Equal(t, []string{pollQuery}, prepared)
}
