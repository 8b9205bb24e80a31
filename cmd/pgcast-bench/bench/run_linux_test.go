package bench

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
)

func TestMain(m *testing.M) { os.Exit(apptest.Main(m)) }

// The benchmark has clients of its own, which a change of protocol would otherwise break unnoticed. A run fails if it loses a message.
func TestEveryClientStillGetsItsMessages(t *testing.T) {
	require.NoError(t, Run(t.Context(), Config{
		Pgcast: apptest.Command(t).Path, Repeats: 1, Duration: 50 * time.Millisecond,
		Rows: []string{"wide-v1", "wide-socketio", "wide-sse", "wide-replay", "wide-resume", "wide-presence"},
	}, t.Output(), t.Output()))
}
