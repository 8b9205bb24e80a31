package bench

import (
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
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
	}, nil)
	require.Contains(t, table, "| rate | a | 3,000 commits/s | peer: 1,000 commits/s | 3 | ≥ 3 | yes |")
	require.Contains(t, table, "| 3 | ≤ 1 | **no** |")
	require.Contains(t, table, "| rate | b | failed | peer: 1 commits/s | – | ≥ 3 | – |")
}

func TestUnknownRowIsRefusedWithTheChoices(t *testing.T) {
	_, err := selectGroups([]string{"room"})
	require.ErrorContains(t, err, `no row or group is named "room": choose from main (steady-p50, `)
}

func TestRowsArePickedByNameAndByGroup(t *testing.T) {
	selected, err := selectGroups([]string{"growth", "memory"})
	require.NoError(t, err)
	require.Len(t, selected, 2)
	require.Equal(t, []string{"joins", "memory"}, rowNames(selected[0].scenarios...))
	require.Equal(t, rowNames(growthScenarios()...), rowNames(selected[1].scenarios...))
}

func TestChartTurnsEveryRowSoThatMoreIsBetter(t *testing.T) {
	side := func(value float64) series {
		return series{outcomes: []outcome{{figures: figures{"rate": value, "delay": value}}}}
	}
	rows := []row{{"rate", "commits/s", atLeast(3)}, {"delay", "ms", atMost(0.5)}}
	path := filepath.Join(t.TempDir(), "chart.svg")
	require.ErrorContains(t, writeChart(path, []comparison{{rows: rows, subject: side(1)}}), "no row has figures for both sides")
	require.NoError(t, writeChart(path, []comparison{{rows: rows, subject: side(1), baseline: side(4)}}))

	svg, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, xml.Unmarshal(svg, new(struct{})))
	require.Contains(t, string(svg), ">0.25×</tspan> (target 3×, missed)<")
	require.Contains(t, string(svg), ">4×</tspan> (target 2×)<")
}
