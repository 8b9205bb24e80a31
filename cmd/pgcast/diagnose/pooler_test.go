//go:build pgbouncer

package diagnose_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/cmd/pgcast/diagnose"
	"pgcast/internal/pgtest"
)

func TestBehindAPooler(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	pooled := db.Pooled(1)
	problem(t, examine(t, pooled), "wake", diagnose.Warning, "PGCAST_LISTEN_URL")
	require.Empty(t, problems(t, doctor(t, diagnose.Installation{DatabaseURL: pooled.URL, ListenURL: db.URL})))
	require.Zero(t, pgtest.Value[int](pooled, "select count(*) from pg_listening_channels()"))
}
