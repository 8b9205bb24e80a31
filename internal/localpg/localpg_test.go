package localpg

import (
	"context"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

func start(t *testing.T, o Options) *Server {
	t.Helper()
	s, err := Start(t.Context(), o)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Stop()) })
	return s
}

// reachableDir stands in for t.TempDir, which Postgres's account cannot enter.
func reachableDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "localpg test ") //nolint:usetesting // See above.
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// query runs sql on a new connection and returns the first value, if any.
func query(t *testing.T, s *Server, sql string) string {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), s.URL("postgres"))
	require.NoError(t, err)
	defer conn.Close(t.Context())
	results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
	require.NoError(t, err)
	if len(results[0].Rows) == 0 {
		return ""
	}
	return string(results[0].Rows[0][0])
}

func TestTemporaryCluster(t *testing.T) {
	const awkward = "it's a \\ # and\na line"
	ctx, cancel := context.WithCancel(t.Context())
	s, err := Start(ctx, Options{Settings: map[string]string{"work_mem": "7MB", "app.note": awkward, "listen_addresses": "localhost"}})
	cancel()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Stop()) })

	require.Equal(t, "UTF8", query(t, s, "SHOW server_encoding"))
	require.Equal(t, "127.0.0.1", query(t, s, "SHOW listen_addresses"))
	require.Empty(t, query(t, s, "SHOW unix_socket_directories"))
	require.Equal(t, "7MB", query(t, s, "SHOW work_mem"))
	require.Equal(t, awkward, query(t, s, "SHOW app.note"))
	require.NoError(t, exec.CommandContext(t.Context(), s.Program("pg_dump"), s.URL("postgres")).Run())

	wrong, err := url.Parse(s.URL("postgres"))
	require.NoError(t, err)
	wrong.User = url.UserPassword("postgres", "postgres")
	_, err = pgx.Connect(t.Context(), wrong.String())
	require.ErrorContains(t, err, "password authentication failed")

	query(t, s, "ALTER SYSTEM SET work_mem = '9MB'")
	before := s.URL("postgres")
	require.NoError(t, s.Restart(t.Context()))
	require.Equal(t, before, s.URL("postgres"))
	require.Equal(t, "9MB", query(t, s, "SHOW work_mem"))

	require.NoError(t, s.Stop())
	require.NoDirExists(t, s.dir)
	require.ErrorContains(t, s.Restart(t.Context()), "stopped for good")
}

func TestCrashIsFollowedByRecovery(t *testing.T) {
	s := start(t, Options{})
	query(t, s, "CREATE TABLE logged AS SELECT 1; CREATE UNLOGGED TABLE unlogged AS SELECT 1")
	require.NoError(t, s.Crash())
	_, err := pgx.Connect(t.Context(), s.URL("postgres"))
	require.Error(t, err)

	require.NoError(t, s.Restart(t.Context()))
	require.Equal(t, "1", query(t, s, "SELECT count(*) FROM logged"))
	require.Equal(t, "0", query(t, s, "SELECT count(*) FROM unlogged"), "recovery empties unlogged tables")
}

func TestKeptDataSurvivesRefusedStarts(t *testing.T) {
	dir := reachableDir(t)
	first := start(t, Options{Dir: dir})
	query(t, first, "CREATE UNLOGGED TABLE kept AS SELECT 'still here'")

	_, err := Start(t.Context(), Options{Dir: dir})
	require.ErrorIs(t, err, ErrDirInUse)
	require.NoError(t, first.Stop())

	// It also keeps other programs from the port until that is needed again.
	squatter, err := net.Listen("tcp", address(first.Port()))
	require.NoError(t, err)
	defer squatter.Close()
	_, err = Start(t.Context(), Options{Dir: dir, Port: first.Port()})
	require.ErrorIs(t, err, ErrPortInUse)

	_, err = Start(t.Context(), Options{Dir: dir, Settings: map[string]string{"work_mem": "plenty"}})
	require.ErrorContains(t, err, `invalid value for parameter "work_mem"`)
	_, err = Start(t.Context(), Options{Dir: dir, Settings: map[string]string{"work mem": "1MB"}})
	require.ErrorContains(t, err, "not the name of a Postgres setting")

	require.NoError(t, first.Stop())
	require.NoError(t, squatter.Close())

	second := start(t, Options{Dir: dir, Port: first.Port()})
	require.Equal(t, first.URL("postgres"), second.URL("postgres"))
	require.Equal(t, "still here", query(t, second, "TABLE kept"))
}

func TestForeignDataFolderIsLeftAlone(t *testing.T) {
	dir := reachableDir(t)
	notes := filepath.Join(dir, "data", "notes.txt")
	require.NoError(t, os.Mkdir(filepath.Dir(notes), 0o700))
	require.NoError(t, os.WriteFile(notes, nil, 0o600))

	_, err := Start(t.Context(), Options{Dir: dir})
	require.ErrorContains(t, err, "not a usable Postgres cluster")
	require.FileExists(t, notes)
}
