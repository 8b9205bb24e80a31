package apptest

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/faultproxy"
	"pgcast/internal/pgtest"
)

// routeVariable puts PgBouncer in transaction mode between every node and its database:
// "pooler" alone, or "pooler+listen" with a direct PGCAST_LISTEN_URL beside it.
const routeVariable = "PGCAST_TEST_ROUTE"

// route returns the settings by which a node reaches db.
func route(t testing.TB, db *pgtest.DB) []string {
	t.Helper()
	const backends = 20 // PgBouncer's default.
	switch chosen := os.Getenv(routeVariable); chosen {
	case "pooler":
		return []string{"DATABASE_URL=" + db.Pooled(backends).URL}
	case "pooler+listen":
		return []string{"DATABASE_URL=" + db.Pooled(backends).URL, "PGCAST_LISTEN_URL=" + db.URL}
	default:
		require.Empty(t, chosen, "%s must be pooler or pooler+listen", routeVariable)
		return []string{"DATABASE_URL=" + db.URL}
	}
}

// Proxied returns a fault proxy, and the database as seen through it.
func Proxied(t testing.TB, db *pgtest.DB) (*faultproxy.Proxy, *pgtest.DB) {
	t.Helper()
	proxy, err := faultproxy.Start(faultproxy.Postgres, db.Server.Port())
	require.NoError(t, err)
	t.Cleanup(proxy.Close)
	return proxy, db.Via(proxy.Addr())
}
