package panics

import (
	"bytes"
	"context"
	"log/slog"
	"testing"
	"testing/synctest"

	dto "github.com/prometheus/client_model/go"
	"github.com/stretchr/testify/require"
)

func TestAJobStartsAgainAndEachPanicIsLoggedAndCounted(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	Count.Reset()
	synctest.Test(t, func(t *testing.T) {
		var runs []int
		Restart(t.Context(), "job", func(context.Context) {
			runs = append(runs, 0)
			_ = runs[2]
		})
		require.Len(t, runs, 3)
	})
	var counted dto.Metric
	require.NoError(t, Count.WithLabelValues("job").Write(&counted))
	require.Equal(t, 2.0, counted.GetCounter().GetValue())
	require.Regexp(t, `level=ERROR .*where=job panic="runtime error: index out of range.*panics_test.go`, log.String())
}

func TestAJobThatAlwaysPanicsStopsWithItsContext(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	runs := 0
	Restart(ctx, "stopping", func(context.Context) {
		runs++
		stop()
		panic("always")
	})
	require.Equal(t, 1, runs)
}
