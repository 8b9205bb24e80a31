package diagnose_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/cmd/pgcast/diagnose"
	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestTheTestMessageFiresNoWebhook(t *testing.T) {
	t.Parallel()
	endpoint := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer endpoint.Close()
	db := pgtest.New(t)
	node := apptest.Serve(t, db, "PGCAST_WEBHOOK_ALLOW=127.0.0.0/8")
	db.Exec("select realtime.add_webhook('%', $1, client_messages => true)", endpoint.URL)
	report := doctor(t, diagnose.Installation{DatabaseURL: db.URL, ServerURL: node.URL, Credential: apptest.SecretKey})
	require.Empty(t, problems(t, report))

	db.Exec("select realtime.send('{}', 'e', 'later')")
	db.Await("select exists (select from realtime.webhook_log where topic = 'later') and not exists (select from realtime.webhook_deliveries)")
	require.Equal(t, []string{"later"}, pgtest.Value[[]string](db, "select array_agg(topic) from realtime.webhook_log"))
}
