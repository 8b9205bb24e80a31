package webhooks

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestAWebhookCanHaveItsOwnRetryPauses(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	r := receive(t, func(w http.ResponseWriter, _ call) { w.WriteHeader(http.StatusInternalServerError) })
	const setRetries = "select realtime.set_webhook_retries(realtime.webhook_id($1), $2::text::interval[])"
	for topic, retries := range map[string]any{"default": nil, "never": "{}", "five": "{0, 1 ms, 1 ms, 1 ms, 0.01}", "later": "{1 ms, 2 days}"} {
		r.add(db, topic, "")
		db.Exec(setRetries, topic, "{1 hour}")
		db.Exec(setRetries, topic, retries)
		send(db, topic, 1)
	}
	for _, bad := range []string{"{-1 second}", "{8 days}", "{1 month}", "{NULL}", "{{1},{1}}"} {
		require.ErrorContains(t, db.Try(setRetries, "default", bad), "retries must be", bad)
	}
	serve(t, db)
	db.Await(`select array_agg(topic || attempts order by topic) is not distinct from '{default4,five6,never1}' from realtime.webhook_dead_letters`)
	db.Await(`select failed_attempts_total = 2 and next_due_at > now() + interval '47 hours' from realtime.webhook_stats where channel = 'later'`)
}
