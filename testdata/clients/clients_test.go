//go:build clients

// Package clients runs each *.test.mjs file here against the built binary and a
// database of its own. It needs `npm ci` in this folder, and on the PATH what `.ci/run install`
// provides: Node 22, chromium, firefox-esr, nginx, openssl, and python-realtime, a Python with the package realtime.
//
//	go test -tags clients ./testdata/clients/ -run /broadcast
package clients

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

const fileTimeout = 4 * time.Minute

// allPassed matches the summary of a run in which some test ran and none was left out.
var allPassed = regexp.MustCompile(`(?m)^# pass [1-9]\d*\n# fail 0\n# cancelled 0\n# skipped 0\n# todo 0$`)

func TestMain(m *testing.M) { os.Exit(apptest.Main(m)) }

func TestClients(t *testing.T) {
	require.DirExists(t, "node_modules", "run `npm ci` in testdata/clients")
	files, err := filepath.Glob("*.test.mjs")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		t.Run(strings.TrimSuffix(file, ".test.mjs"), func(t *testing.T) {
			t.Parallel()
			env := apptest.Command(t,
				"TEST_BINARY="+apptest.Command(t).Path, "DATABASE_URL="+pgtest.New(t).URL,
				"PGCAST_JWT_SECRET="+apptest.JWTSecret, "PGCAST_PUBLISHABLE_KEY="+apptest.PublishableKey,
				"PGCAST_SECRET_KEY="+apptest.SecretKey).Env
			require.NoError(t, run(t, file, env))
		})
	}
}

func TestOnlyAFileWhoseTestsAllPassIsAccepted(t *testing.T) {
	const passing = "import test from 'node:test'; test('a', () => {});"
	for source, accepted := range map[string]bool{
		passing:                                true,
		"":                                     false,
		passing + "test('b', () => missing())": false,
		passing + "test.skip('b')":             false,
		passing + "process.exit(0)":            false,
	} {
		file := filepath.Join(t.TempDir(), "sample.test.mjs")
		require.NoError(t, os.WriteFile(file, []byte(source), 0o600))
		require.Equal(t, accepted, run(t, file, nil) == nil, source)
	}
}

// run leaves out node's --test flag, under which an empty file counts as a test that passed.
func run(t *testing.T, file string, env []string) error {
	ctx, cancel := context.WithTimeout(t.Context(), fileTimeout)
	defer cancel()
	node := exec.CommandContext(ctx, "node", "--test-reporter=tap", file)
	node.Env, node.WaitDelay = env, 10*time.Second
	node.Cancel = func() error { return node.Process.Signal(os.Interrupt) }
	output, err := node.CombinedOutput()
	t.Logf("%s", output)
	if err != nil {
		return fmt.Errorf("run %s: %w", file, errors.Join(err, ctx.Err()))
	}
	if !allPassed.Match(output) {
		return fmt.Errorf("%s has no tests, or left some out", file)
	}
	return nil
}
