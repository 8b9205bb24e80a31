package bridge

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestThePollIsPreparedOnADirectConnection(t *testing.T) {
	t.Parallel()
	b := runBridge(t, pgtest.New(t))
	var prepared []string
	require.NoError(t, b.reader.feed.pool.QueryRow(t.Context(), "select array(select statement from pg_prepared_statements)").Scan(&prepared))
	require.Equal(t, []string{readOnQuery}, prepared)
}
