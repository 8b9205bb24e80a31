package chaos

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheCheckerNamesEachViolation(t *testing.T) {
	// Messages 0 and 1 are one transaction, and 2 overlaps it. 3 follows both.
	// 4 was rolled back, and 5 is another topic's.
	l := &ledger{}
	for _, sent := range []struct {
		topic, size  int
		acknowledged number
	}{{0, 2, 3}, {0, 1, 3}, {0, 1, 4}, {0, 1, never}, {1, 1, 6}} {
		l.add(&transaction{sent.acknowledged}, sent.topic, sent.size).committed = sent.acknowledged != never
	}
	type counts = map[Violation]int
	asWebhook := func(w *observer) { w.atLeastOnce = true }
	asRevoked := func(w *observer) { w.losesRight, w.forbidden = true, 3 }

	for name, c := range map[string]struct {
		seen   []number
		adjust func(*observer)
		want   counts
	}{
		"exact":                           {seen: []number{0, 1, 2, 3}},
		"overlapping transactions mix":    {seen: []number{0, 2, 1, 3}},
		"lost":                            {seen: []number{0, 3}, want: counts{Lost: 2}},
		"lost at the end":                 {seen: []number{0, 1, 2}, want: counts{Lost: 1}},
		"rolled back or never sent":       {seen: []number{0, 1, 2, 3, 4, -1, 6}, want: counts{Uncommitted: 3}},
		"swapped within a transaction":    {seen: []number{1, 0, 2, 3}, want: counts{OutOfOrder: 1}},
		"ahead of an earlier commit":      {seen: []number{0, 1, 3, 2}, want: counts{OutOfOrder: 1}},
		"repeated":                        {seen: []number{0, 1, 1, 2, 3}, want: counts{Repeated: 1}},
		"another topic's":                 {seen: []number{0, 1, 2, 3, 5}, want: counts{Forbidden: 1}},
		"a webhook may repeat":            {seen: []number{0, 1, 2, 0, 3}, adjust: asWebhook},
		"a webhook may not lose":          {seen: []number{0, 0, 2, 3}, adjust: asWebhook, want: counts{Lost: 1}},
		"revoked":                         {seen: []number{0, 1}, adjust: asRevoked},
		"sent after the revocation":       {seen: []number{0, 1, 2, 3}, adjust: asRevoked, want: counts{Forbidden: 1}},
		"lost before the revocation":      {seen: []number{0, 1, 3}, adjust: func(w *observer) { w.losesRight = true }, want: counts{Lost: 1}},
		"a gap, and a join with no right": {seen: []number{0, 1, 2, 3}, adjust: func(w *observer) { w.gaps, w.admitted = 1, 1 }, want: counts{Gap: 1, Forbidden: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			w, report := &observer{topics: []int{0}, seen: c.seen, forbidden: never}, &Report{}
			if c.adjust != nil {
				c.adjust(w)
			}
			w.check(l, report)
			require.Equal(t, c.want, report.Violations)
			require.Equal(t, c.want == nil, report.Passed())
		})
	}
}

func TestASoakFailsOnGrowthButNotOnWarmUpOrSpikes(t *testing.T) {
	report := &Report{Samples: make([]Sample, periods*samplesPerPeriod)}
	for i := range report.Samples {
		warm := float64(min(i, samplesPerPeriod))
		report.Samples[i][0] = [...]float64{50 + 500*float64(i%7/6), 40, 5, 10 + 3*warm}
	}
	require.True(t, report.Passed())
	for i := range report.Samples {
		report.Samples[i][1][1] = float64(2 * i)
	}
	require.Equal(t, []string{"Files"}, report.Growing())
	require.False(t, report.Passed())
}
