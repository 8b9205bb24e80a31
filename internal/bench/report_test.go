package bench

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestResultTableJudgesMedians(t *testing.T) {
	runs := func(values ...float64) series {
		s := series{contender: contender{label: "peer"}}
		for _, v := range values {
			s.outcomes = append(s.outcomes, outcome{figures: figures{"rate": v, "delay": v}})
		}
		return s
	}
	failed := runs(9000)
	failed.err = errors.New("messages lost")
	rate, delay := row{"rate", "commits/s", atLeast(3)}, row{"delay", "ms", atMost(1)}

	table := resultTable([]comparison{
		{load: "a", rows: []row{rate, delay}, subject: runs(9000, 1000, 3000), baseline: runs(900, 1100)},
		{load: "b", rows: []row{rate}, subject: failed, baseline: runs(1)},
	})
	require.Contains(t, table, "| rate | a | 3,000 commits/s | peer: 1,000 commits/s | 3 | ≥ 3 | yes |")
	require.Contains(t, table, "| 3 | ≤ 1 | **no** |")
	require.Contains(t, table, "| rate | b | failed | peer: 1 commits/s | – | ≥ 3 | – |")
}

func TestUnknownRowIsRefusedWithTheChoices(t *testing.T) {
	_, err := selectScenarios([]string{"room"})
	require.ErrorContains(t, err, `no row is named "room": choose from commits, `)
}
