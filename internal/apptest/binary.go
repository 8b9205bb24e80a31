// Package apptest runs the built pgcast binary and talks to it as its users do.
package apptest

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

var (
	buildDir string
	build    = sync.OnceValues(func() (string, error) {
		if err := touchSources(); err != nil {
			return "", err
		}
		binary := filepath.Join(buildDir, "pgcast")
		args := []string{"build", "-ldflags=-w", "-o", binary}
		if pgtest.Racing() {
			args = append(args, "-race")
		}
		if output, err := exec.Command("go", append(args, "pgcast/cmd/pgcast")...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("build pgcast: %w\n%s", err, output)
		}
		return binary, nil
	})
)

// Main runs a package's tests and cleans up after them.
func Main(m *testing.M) int {
	var err error
	if buildDir, err = os.MkdirTemp("", "pgcast-build"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(buildDir)
	return pgtest.Main(m)
}

// Root returns the module's folder.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// touchSources shows go test's cache that the result depends on the whole program.
func touchSources() error {
	return filepath.WalkDir(Root(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.Name() == ".git" || entry.Name() == "node_modules" {
			return filepath.SkipDir
		}
		_, err = os.Stat(path)
		return err
	})
}

// Command prepares to run pgcast with none of the caller's own settings. Arguments
// of the form NAME=value before the first other one are environment variables.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	binary, err := build()
	require.NoError(t, err)
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "DATABASE_URL=") ||
			(strings.HasPrefix(variable, "PGCAST_") && !strings.HasPrefix(variable, "PGCAST_POSTGRES_BIN="))
	})
	env = append(env, "PGCAST_DEV_DIR="+filepath.Join(buildDir, "no-dev"), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	for len(args) > 0 && strings.Contains(args[0], "=") && !strings.HasPrefix(args[0], "-") {
		env, args = append(env, args[0]), args[1:]
	}
	command := exec.Command(binary, args...)
	command.Env = env
	return command
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs a [Command] to its end.
func Run(t testing.TB, args ...string) Result {
	t.Helper()
	return RunWithInput(t, "", args...)
}

// RunWithInput is [Run] with standard input.
func RunWithInput(t testing.TB, input string, args ...string) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command := Command(t, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(input), &stdout, &stderr
	require.NoError(t, command.Start())
	_ = command.Wait()
	return Result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}
