package localpg

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	noCluster = 0

	// lockTimeout lets the Postgres of a killed owner finish shutting down.
	lockTimeout = 2 * time.Second

	// traversable lets Postgres's account through a folder that root owns.
	traversable = 0o711
)

var (
	settingName  = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.]*$`)
	settingValue = strings.NewReplacer(`\`, `\\`, `'`, `''`, "\n", `\n`)
)

// DefaultDir is the current user's lasting place for Options.Dir. Callers may
// keep files of their own in it, with mode 0600. For root it lies outside the
// home directory, which Postgres's account cannot enter.
func DefaultDir() (string, error) {
	if isRoot() {
		return "/var/lib/pgcast", nil
	}
	base, err := userDataDir()
	if err != nil {
		return "", fmt.Errorf("find a directory for Postgres's data: %w", err)
	}
	return filepath.Join(base, "pgcast"), nil
}

func userDataDir() (string, error) {
	switch runtime.GOOS {
	case "windows":
		return os.UserCacheDir() // LocalAppData, which does not roam
	case "darwin":
		return os.UserConfigDir() // Application Support
	}
	if dir := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(dir) {
		return dir, nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "share"), err
}

func isRoot() bool { return os.Geteuid() == 0 }

func (s *Server) makeDir(dir string) (err error) {
	if dir == "" {
		if dir, err = os.MkdirTemp("", "pgcast-postgres-"); err != nil {
			return err
		}
		s.temporary = true
	}
	if s.dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	return makeReachable(s.dir)
}

// makeReachable creates dir and lets Postgres's account pass through it.
func makeReachable(dir string) error {
	if !isRoot() {
		return os.MkdirAll(dir, 0o700)
	}
	if err := os.MkdirAll(dir, traversable); err != nil {
		return err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	return os.Chmod(dir, info.Mode()|traversable)
}

// claim locks the directory and sets up the cleanup that follows our death.
func (s *Server) claim(ctx context.Context) error {
	deadline := time.Now().Add(lockTimeout)
	lock, err := lockFile(s.file("lock"))
	for errors.Is(err, ErrDirInUse) && time.Now().Before(deadline) && ctx.Err() == nil {
		time.Sleep(pollInterval)
		lock, err = lockFile(s.file("lock"))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.dir, err)
	}
	disposable := ""
	if s.temporary {
		disposable = s.dir
	}
	guard, err := startGuard(lock, s.pidFile(), disposable)
	if err != nil {
		return errors.Join(fmt.Errorf("arrange for Postgres to end with this process: %w", err), lock.Close())
	}
	s.lock, s.guard = lock, guard
	return nil
}

// clusterMajor is the major version that made the cluster, or noCluster.
func (s *Server) clusterMajor() (int, error) {
	if _, err := os.Lstat(s.DataDir()); errors.Is(err, fs.ErrNotExist) {
		return noCluster, nil
	}
	text, err := os.ReadFile(filepath.Join(s.DataDir(), "PG_VERSION"))
	if err != nil {
		return 0, fmt.Errorf("%s exists but is not a usable Postgres cluster; move it away or choose another directory: %w", s.DataDir(), err)
	}
	major, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || !supported(major) {
		return 0, fmt.Errorf("%s was made by Postgres %q, not by %d to %d", s.DataDir(), strings.TrimSpace(string(text)), oldestMajor, newestMajor)
	}
	return major, nil
}

// createCluster builds the cluster aside and renames it into place, so that an
// interrupted first start leaves nothing that could be mistaken for data.
func (s *Server) createCluster(ctx context.Context) error {
	if err := s.writeForPostgres("password", rand.Text()+"\n"); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(s.dir, "initdb-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(staging) }()
	if err := s.account.own(staging); err != nil {
		return err
	}
	args := []string{
		"--pgdata", staging, "--username", superuser, "--pwfile", s.file("password"),
		"--auth", "scram-sha-256", "--encoding", "UTF8", "--locale", locale(),
		"--lc-messages", "C", "--no-instructions",
	}
	if s.temporary {
		args = append(args, "--no-sync")
	}
	if output, err := s.command(ctx, "initdb", args...).CombinedOutput(); err != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return fmt.Errorf("initdb: %w\n%s", s.explainDenial(err), output)
	}
	return os.Rename(staging, s.DataDir())
}

// locale is one that every installation of this operating system has.
func locale() string {
	switch runtime.GOOS {
	case "windows":
		return "C"
	case "darwin":
		return "en_US.UTF-8"
	}
	return "C.UTF-8"
}

func (s *Server) readPassword() (string, error) {
	text, err := os.ReadFile(s.file("password"))
	if err != nil {
		return "", fmt.Errorf("read the password of the cluster in %s: %w", s.DataDir(), err)
	}
	return strings.TrimRight(string(text), "\r\n"), nil
}

// writeSettings uses a file because ALTER SYSTEM cannot override arguments.
func (s *Server) writeSettings() error {
	var conf strings.Builder
	conf.WriteString("# Rewritten on every start. Edit data/postgresql.conf or use ALTER SYSTEM.\n")
	conf.WriteString("include 'data/postgresql.conf'\n")
	for _, name := range slices.Sorted(maps.Keys(s.settings)) {
		if !settingName.MatchString(name) {
			return fmt.Errorf("%q is not the name of a Postgres setting", name)
		}
		fmt.Fprintf(&conf, "%s = '%s'\n", name, settingValue.Replace(s.settings[name]))
	}
	return s.writeForPostgres("settings.conf", conf.String())
}

// writeForPostgres writes a file that only we and Postgres's account can read.
func (s *Server) writeForPostgres(name, text string) error {
	if err := os.WriteFile(s.file(name), []byte(text), 0o600); err != nil {
		return err
	}
	return s.account.own(s.file(name))
}

func (s *Server) file(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) pidFile() string { return filepath.Join(s.DataDir(), "postmaster.pid") }
