//go:build unix

package localpg

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// ownerVariable turns the test binary into an owner of the Dir that it holds.
const ownerVariable = "LOCALPG_TEST_OWNER"

func TestMain(m *testing.M) {
	dir, isOwner := os.LookupEnv(ownerVariable)
	if !isOwner {
		os.Exit(m.Run())
	}
	if err := own(dir); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// own runs Postgres until its input ends or Ctrl-C, then uses it one last time.
func own(dir string) error {
	ctx := context.Background()
	interrupted, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	s, err := Start(ctx, Options{Dir: dir})
	if err != nil {
		return err
	}
	fmt.Println(s.dir)
	<-interrupted.Done()
	conn, err := pgx.Connect(ctx, s.URL("postgres"))
	if err != nil {
		return err
	}
	if _, err := conn.Exec(ctx, "CREATE TABLE goodbye AS SELECT 'said'"); err != nil {
		return err
	}
	return s.Stop()
}

// startOwner returns an owner that leads a process group, as a shell's
// foreground job does, and the directory of its running Postgres.
func startOwner(t *testing.T, dir string) (*exec.Cmd, string) {
	t.Helper()
	owner := exec.CommandContext(t.Context(), os.Args[0])
	owner.Env = append(os.Environ(), ownerVariable+"="+dir)
	owner.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	owner.Stderr = os.Stderr
	_, err := owner.StdinPipe()
	require.NoError(t, err)
	output, err := owner.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, owner.Start())
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	return owner, strings.TrimSuffix(line, "\n")
}

func requireSoonGone(t *testing.T, path string) {
	t.Helper()
	require.Eventually(t, func() bool {
		_, err := os.Stat(path)
		return os.IsNotExist(err)
	}, 30*time.Second, pollInterval)
}

func TestCtrlCReachesOnlyTheOwner(t *testing.T) {
	owner, dir := startOwner(t, reachableDir(t))
	require.NoError(t, syscall.Kill(-owner.Process.Pid, syscall.SIGINT))
	require.NoError(t, owner.Wait())
	require.Equal(t, "said", query(t, start(t, Options{Dir: dir}), "TABLE goodbye"))
}

func TestKilledOwnerTakesPostgresAlong(t *testing.T) {
	owner, dir := startOwner(t, reachableDir(t))
	pidFile := filepath.Join(dir, "data", "postmaster.pid")
	require.FileExists(t, pidFile)
	require.NoError(t, syscall.Kill(-owner.Process.Pid, syscall.SIGKILL))
	require.Error(t, owner.Wait())
	requireSoonGone(t, pidFile) // Postgres's last act.

	require.Equal(t, "1", query(t, start(t, Options{Dir: dir}), "SELECT 1"))
}

func TestKilledOwnerLeavesNoTemporaryCluster(t *testing.T) {
	owner, dir := startOwner(t, "")
	require.DirExists(t, dir)
	require.NoError(t, owner.Process.Kill())
	require.Error(t, owner.Wait())
	requireSoonGone(t, dir)
}

func TestSecretsArePrivate(t *testing.T) {
	s := start(t, Options{})
	for _, path := range []string{s.file("password"), s.file("settings.conf"), s.LogFile(), s.DataDir()} {
		info, err := os.Stat(path)
		require.NoError(t, err)
		require.Zero(t, info.Mode().Perm()&0o077, path)
	}
	require.Equal(t, "0", query(t, s, "SELECT count(*) FROM pg_hba_file_rules WHERE auth_method <> 'scram-sha-256'"))
}
