package sql_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestTheOwnerCanHandOutEachRightAlone(t *testing.T) {
	t.Parallel()
	db := withEveryFeature(t)
	role := db.NewRole("app", "")
	app := db.As(role)
	// An install takes from such a role what it was not explicitly allowed.
	db.Exec("alter default privileges grant execute on functions to " + role)
	uses := map[string][]string{
		"allow_revoke": {"select realtime.revoke('t', 'ann')"},
		"allow_pause":  {"select realtime.pause()", "select realtime.unpause()", "select realtime.pause('watched')", "select realtime.unpause('watched')"},
		"allow_webhooks": {
			"select realtime.add_webhook('t', 'https://example.test')", "select 1 / count(*) from realtime.webhook_endpoints",
			"select realtime.set_webhook_retries(realtime.webhook_id('t'), '{}')", "select realtime.remove_webhook('t')",
		},
	}
	requireOnly := func(allowed string) {
		t.Helper()
		for allowance, statements := range uses {
			require.ErrorContains(t, app.Try("select realtime."+allowance+"($1)", role), "permission denied")
			for _, statement := range statements {
				if allowance == allowed {
					app.Exec(statement)
				} else {
					require.ErrorContains(t, app.Try(statement), "permission denied", statement)
				}
			}
		}
	}
	for allowance := range uses {
		db.Exec("select realtime."+allowance+"($1) from generate_series(1, 2)", role)
		requireOnly(allowance)
		db.Install()
		requireOnly(allowance)
		db.Exec("select realtime."+allowance+"($1, false)", role)
		requireOnly("")
	}
	require.ErrorContains(t, db.Try("select realtime.allow_webhooks('anon')"), "every client")
	require.ErrorContains(t, db.Try("select realtime.allow_pause('nobody')"), `role "nobody" does not exist`)

	db.Exec("select realtime.allow_pause($1)", role)
	db.Exec("drop owned by " + role)
	require.Zero(t, pgtest.Value[int](db, "select count(*) from realtime._delegations()"))
}
