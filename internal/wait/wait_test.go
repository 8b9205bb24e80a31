package wait

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTroubleBacksOffWithinItsBoundsAndLogsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged strings.Builder
		trouble := Trouble{Log: slog.New(slog.NewTextHandler(&logged, nil)), Message: "away"}
		pause := func() time.Duration {
			began := time.Now()
			require.True(t, trouble.Check(t.Context(), errors.New("refused")))
			return time.Since(began)
		}
		for _, ms := range []int{50, 100, 200, 400, 800, 1600, 2000, 2000} {
			longest := time.Duration(ms) * time.Millisecond
			require.InDelta(t, longest*3/4, pause(), float64(longest/4))
		}
		require.Equal(t, 1, strings.Count(logged.String(), "refused"))

		require.False(t, trouble.Check(t.Context(), nil))
		require.Less(t, pause(), 50*time.Millisecond)
		require.Equal(t, 2, strings.Count(logged.String(), "refused"))
	})
}

func TestOutlastCountsFromTheEndOfItsParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		ctx, release := Outlast(parent, time.Second)
		defer release()
		began := time.Now()
		<-ctx.Done()
		require.Equal(t, time.Minute+time.Second, time.Since(began))
	})
}
