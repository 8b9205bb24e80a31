package diagnose_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/cmd/pgcast/diagnose"
	"pgcast/internal/pgtest"
)

func TestAConnectionLimitIsNotTakenForAPooler(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	full := db.As(db.NewRole("listener", "connection limit 1"))
	full.Exec("select") // Its pool now holds the one connection.
	report := doctor(t, diagnose.Installation{DatabaseURL: db.URL, ListenURL: full.URL})
	require.Contains(t, problem(t, report, "wake", diagnose.Warning, "LISTEN could not be tried").Fix, "connection limit")
}
