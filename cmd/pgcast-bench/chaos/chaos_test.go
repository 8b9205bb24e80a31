//go:build linux

package chaos_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/cmd/pgcast-bench/chaos"
	"pgcast/internal/apptest"
)

func TestMain(m *testing.M) { os.Exit(apptest.Main(m)) }

func run(t *testing.T, config chaos.Config) *chaos.Report {
	t.Parallel()
	config.Pgcast, config.Seed = apptest.Command(t).Path, 1
	report, err := chaos.Run(t.Context(), config, t.Output())
	require.NoError(t, err)
	t.Log(report)
	return report
}

func TestEveryPromiseHoldsUnderEveryFault(t *testing.T) {
	report := run(t, chaos.Config{Messages: 6000, Rate: 600, Faults: 10})
	require.True(t, report.Passed())
	require.Len(t, report.Faults, 10)
	require.GreaterOrEqual(t, report.Committed, 6000)
	for _, count := range []int{report.RolledBack, report.Resumes, report.Refusals, report.Webhooks, report.LiveCommits, report.LiveLoads} {
		require.Positive(t, count)
	}
}

// This is the reader that one writes first: it follows seq, and so misses a transaction that commits late.
func TestAReaderThatIgnoresLateRowsIsCaught(t *testing.T) {
	report := run(t, chaos.Config{Messages: 2000, Rate: 600, SQL: `do $$ begin
		execute replace(pg_get_functiondef('realtime._read_page'::regproc), 'cardinality(late_first) > 0', 'false'); end $$`})
	require.False(t, report.Passed())
	require.Positive(t, report.Violations[chaos.Lost])
}

func TestAPolicyThatLetsEveryoneInIsCaught(t *testing.T) {
	report := run(t, chaos.Config{Messages: 500, Rate: 600, SQL: "alter policy members on realtime.messages using (true)"})
	require.Positive(t, report.Violations[chaos.Forbidden])
	require.Zero(t, report.Violations[chaos.Lost])
}

func TestALiveTableWhoseEventsAreWrongIsCaught(t *testing.T) {
	report := run(t, chaos.Config{Messages: 1000, Rate: 600, SQL: `
		create function spoil() returns trigger language plpgsql as $$ begin
			new.payload := jsonb_set(new.payload, '{record,balance}', '1'); return new; end $$;
		create trigger spoil before insert on realtime.messages for each row when (new.event = 'UPDATE') execute function spoil()`})
	require.Positive(t, report.Violations[chaos.WrongRows])
	require.Len(t, report.Violations, 1)
}

// Ten seconds are all warm-up, so whether anything grows is left to the real soak.
func TestASoakChurnsAndMeasures(t *testing.T) {
	report := run(t, chaos.Config{Soak: 10 * time.Second, Rate: 100})
	require.Empty(t, report.Violations)
	require.Positive(t, report.Churned)
	for _, node := range report.Samples[len(report.Samples)-1] {
		require.NotContains(t, node, 0.0)
	}
}
