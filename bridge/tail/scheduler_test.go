package tail

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/internal/database"
	"pgcast/internal/pgtest"
	"pgcast/internal/wait"
)

func newListeningScheduler(t *testing.T, db *pgtest.DB) *scheduler {
	t.Helper()
	config, err := database.ParseURL("url", db.URL)
	require.NoError(t, err)
	pool, err := database.NewPool(config, database.PoolOptions{Size: 1})
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	s := &scheduler{pool: pool, log: slog.New(slog.DiscardHandler), wakeup: wait.NewWakeup(), lastFound: time.Now()}
	s.listening.Store(true)
	return s
}

// endPeriod has the scheduler decide anew, and reports whether it now relies on wake-ups.
func endPeriod(t *testing.T, s *scheduler) bool {
	t.Helper()
	s.periodEnd = time.Time{}
	require.NoError(t, s.requestWakeups(t.Context()))
	return s.notified
}

func TestWakeupsEndWhenSendersOverlapOrAreMany(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for name, c := range map[string]struct {
		quiet, overlapping int
		notified           bool
	}{
		"a thousand a second, one at a time": {quiet: 250, notified: true},
		"now and then two at once":           {quiet: 200, overlapping: 50, notified: true},
		"a queue on a slow disk":             {quiet: 1, overlapping: 10},
		"too many to read one by one":        {quiet: calmMessages},
	} {
		s := newListeningScheduler(t, db)
		for n := range c.quiet + c.overlapping {
			s.count(lastRead{found: 1, quiet: n < c.quiet})
		}
		require.Equal(t, c.notified, endPeriod(t, s), name)
	}
}

func TestAnOpenSenderEndsWakeupsOnlyIfItMayNotHaveNotified(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const send = "select realtime.send('{}', 'e', 'a')"
	s := newListeningScheduler(t, db)
	commit := db.Begin(send)
	require.False(t, endPeriod(t, s))
	commit()
	require.True(t, endPeriod(t, s))

	defer db.Begin(send)()
	s.leaseEnd = time.Now().Add(time.Hour)
	require.True(t, endPeriod(t, s))
	s.leaseEnd = time.Now()
	require.False(t, endPeriod(t, s))
}
