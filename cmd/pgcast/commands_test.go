package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// devFolder is not t.TempDir, which Postgres cannot enter when root runs it under another account.
func devFolder(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "pgcast-dev") //nolint:usetesting // See above.
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o711))
	return "PGCAST_DEV_DIR=" + filepath.Join(dir, "dev")
}

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	result := apptest.Run(t, args...)
	require.Zero(t, result.Code, result.Stderr)
	return result.Stdout
}

func fail(t *testing.T, want string, args ...string) string {
	t.Helper()
	result := apptest.Run(t, args...)
	require.NotZero(t, result.Code, result.Stdout)
	require.Contains(t, result.Stderr, want)
	return result.Stderr
}

func TestDevGetsANewcomerToAFirstMessage(t *testing.T) {
	t.Parallel()
	folder := devFolder(t)
	fail(t, "start `pgcast dev` first", folder, "exec", "select 1")
	dev := apptest.Start(t, apptest.Command(t, folder, "dev", "--addr", "127.0.0.1:0"))
	topic, statement := dev.AwaitOutput(` tail (\w+)\n`), dev.AwaitOutput(` exec "(.*)"\n`)
	key := dev.AwaitOutput(`Secret key +(\S+)`)
	fail(t, "already running", folder, "dev", "--addr", "127.0.0.1:0")
	require.Equal(t, "ok\n", succeed(t, folder, "health"))

	token := succeed(t, folder, "token", "--sub", "ann", "--claims", `{"pgcast": {"read": ["hello"]}}`)
	for _, args := range [][]string{{folder, "tail", topic}, {folder, "tail", topic, "--private", "--token", token}} {
		tail := apptest.Start(t, apptest.Command(t, args...))
		tail.AwaitOutput("Watching")
		succeed(t, folder, "exec", statement)
		tail.AwaitOutput(`private greeting .*"Hi"`)
		tail.Stop()
	}
	fail(t, "permissions", folder, "tail", "other", "--private", "--token", token)

	pidFile := filepath.Join(strings.Split(succeed(t, folder, "exec", "show data_directory"), "\n")[1], "postmaster.pid")
	require.FileExists(t, pidFile)
	dev.Stop()
	require.NoFileExists(t, pidFile, "Postgres was left running")
	again := apptest.Start(t, apptest.Command(t, folder, "dev", "--addr", "127.0.0.1:0"))
	require.Equal(t, key, again.AwaitOutput(`Secret key +(\S+)`))
	require.Equal(t, "count\n2\n", succeed(t, folder, "exec", "select count(*) from realtime.messages"))
}

func TestDevUsesTheDatabaseItIsGiven(t *testing.T) {
	t.Parallel()
	db, folder := pgtest.Empty(t), devFolder(t)
	dev := apptest.Start(t, apptest.Command(t, folder, "dev", "--addr", "127.0.0.1:0", "--database-url", db.URL))
	succeed(t, folder, "exec", dev.AwaitOutput(` exec "(.*)"\n`))
	require.Equal(t, 1, pgtest.Value[int](db, "select count(*) from realtime.messages"))
	require.NotContains(t, dev.Output(), db.URL)
}

func TestTailResumesAfterARestart(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	node := apptest.Serve(t, db)
	tail := apptest.Start(t, apptest.Command(t, "tail", "t", "--private", "--addr", node.Addr, "--token", apptest.SecretKey))
	tail.AwaitOutput("Watching")
	db.Exec("select realtime.send('1', 'before', 't')")
	tail.AwaitOutput("before")
	node.Stop()
	tail.AwaitOutput("Lost the private topic")
	db.Exec("select realtime.send('2', 'meanwhile', 't')")
	node.Restart()
	tail.AwaitOutput("meanwhile")
	require.Equal(t, 1, strings.Count(tail.Output(), "before"))
}

func TestExec(t *testing.T) {
	t.Parallel()
	url := "DATABASE_URL=" + pgtest.New(t).URL + "\r"
	require.Equal(t, "CREATE TABLE\na  b\né  NULL\n", succeed(t, url, "exec", "-- a comment\ncreate table t (a text); select 'é' a, null b"))
	require.Equal(t, "n\n1\n", apptest.RunWithInput(t, "\ufeffselect 1 n;\r\n", url, "exec").Stdout)
	require.Contains(t, apptest.RunWithInput(t, "select\n'a\x00'", url, "exec").Stderr, "line 2 of standard input has a NUL")
	require.Contains(t, apptest.Run(t, url, "exec", "select realtime.send('{}', 'e', null)").Stderr, "HINT: In a trigger")
	fail(t, "HINT: No function matches", url, "exec", "insert into t values (1); select realtime.send(1)")
	fail(t, "end with COMMIT", url, "exec", "begin; insert into t values (1)")
	fail(t, "use INSERT", url, "exec", "insert into t values (1); copy t from stdin")
	fail(t, "line 3: ERROR: syntax error", url, "exec", "select 'éééé';\n\nselec\n1")
	require.Equal(t, "1,a\nn\n2\n", succeed(t, url, "exec", "copy (select 1, 'a') to stdout csv; select 2 n"))
	require.Equal(t, "SELECT 0\n", succeed(t, url, "exec", "select * from t"))
}

func TestAnInterruptedExecCommitsNothing(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create table t (n int)")
	unlock := db.Begin("lock table t")
	command := apptest.Command(t, "DATABASE_URL="+db.URL, "exec", "insert into t values (1)")
	require.NoError(t, command.Start())
	db.Await("select exists (select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock')")
	require.NoError(t, command.Process.Signal(os.Interrupt))
	require.Error(t, command.Wait())
	unlock()
	db.Exec("begin; lock table t; commit") // Waits for an insert that went on.
	require.Zero(t, pgtest.Value[int](db, "select count(*) from t"))
}

func TestMigrateAndSQL(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	url, secret := "DATABASE_URL="+db.URL, "PGCAST_JWT_SECRET="+apptest.JWTSecret
	fail(t, "run `pgcast migrate`", url, secret, "serve", "--addr", "127.0.0.1:0")
	owner := db.NewRole("owner", "")
	succeed(t, url, "migrate", "--owner", owner)
	db.As(owner).Exec("select realtime.send('{}', 'e', 't'), realtime.send('{}', 'e', 't')")

	db.Exec("select setval('realtime.message_seq', 1)")
	fail(t, "select setval('realtime.message_seq', 2)", url, secret, "serve", "--addr", "127.0.0.1:0")
	for version, want := range map[string]string{"0": "run `pgcast migrate`", "999": "use a newer pgcast"} {
		db.Exec("create or replace function realtime.schema_version() returns integer language sql return " + version)
		fail(t, want, url, secret, "serve", "--addr", "127.0.0.1:0")
	}

	uninstall := succeed(t, "sql", "--uninstall")
	fail(t, "Connect as "+owner, "DATABASE_URL="+db.As(db.NewRole("stranger", "")).URL, "exec", uninstall)
	require.Equal(t, apptest.Result{Stdout: "DO\n"}, apptest.RunWithInput(t, uninstall, url, "exec"))
	db.Exec(succeed(t, "sql"))
	apptest.Serve(t, db)
}

func TestWrongSettingsAreNamedAndSecretsAreNot(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for setting, want := range map[string]string{
		"DATABASE_URL=": "DATABASE_URL is not set",
		"DATABASE_URL=postgres://u:hunter2%zz@127.0.0.1:1/db": "percent-encoded",
		"DATABASE_URL=postgres://u:hunter2@127.0.0.1:1/db":    "connection refused",
		"PGCAST_JWT_SECRET=hunter2":                           "needs 32",
		"PGCAST_ADDR=4000":                                    "PGCAST_ADDR",
		"PGCAST_MAX_TOPICS=many":                              "PGCAST_MAX_TOPICS",
		"PGCAST_MAX_TOPICS=0":                                 "PGCAST_MAX_TOPICS",
		"PGCAST_PING_INTERVAL=25":                             "PGCAST_PING_INTERVAL",
		"PGCAST_LOG_LEVEL=loud":                               "PGCAST_LOG_LEVEL",
		"PGCAST_ALLOWED_ORIGINS=example.com":                  "https://app.example.com",
		"PGCAST_TLS_CERT=cert.pem":                            "PGCAST_TLS_KEY",
		"PGCAST_METRICS_ADDR=nowhere":                         "PGCAST_METRICS_ADDR",
	} {
		stderr := fail(t, want, "DATABASE_URL="+db.URL, "PGCAST_JWT_SECRET="+apptest.JWTSecret, "PGCAST_ADDR=127.0.0.1:0", setting, "serve")
		require.NotContains(t, stderr, "hunter2")
	}
	node := apptest.Serve(t, db, "PGCAST_JWT_SECRT=hunter2", "PGCAST_PRIVATE_ONLY=true\r", "PGCAST_MAX_TOPICS=", `PGCAST_PUBLISHABLE_KEY="hunter2"`)
	require.Contains(t, node.Output(), "PGCAST_PUBLISHABLE_KEY has quotes around it")
	require.Contains(t, node.Output(), "PGCAST_JWT_SECRT is not a setting")
	require.NotContains(t, node.Output(), "hunter2")
}
