package main

import (
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestMain(m *testing.M) { os.Exit(apptest.Main(m)) }

func TestPrintsOnlyWhatIsSignedWithItsSecret(t *testing.T) {
	db, server := pgtest.New(t), httptest.NewUnstartedServer(nil)
	defer server.Close()
	add := "select realtime.add_webhook($1, 'http://' || $2)"
	verifier, err := standardwebhooks.NewWebhook(pgtest.Value[string](db, add, "order:%", server.Listener.Addr().String()))
	require.NoError(t, err)
	db.Exec(add, "other", server.Listener.Addr().String())
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	require.NoError(t, err)
	defer out.Close()
	server.Config.Handler = receive(verifier, out)
	server.Start()

	// dev allows loopback with no setting.
	apptest.Start(t, apptest.Command(t, "DATABASE_URL="+db.URL, "PGCAST_DEV_DIR="+t.TempDir(), "dev", "--addr", "127.0.0.1:0"))
	db.Exec(`select realtime.send('{"total": 1999}', 'paid', topic) from unnest(array['order:42', 'other']) topic`)
	db.Await("select coalesce(array_agg(distinct status order by status) = '{204,400}', false) from realtime.webhook_log")
	printed, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	require.Regexp(t, `^\S{36} "order:42" "paid" \{.*"total": 1999\}\n$`, string(printed))
}
