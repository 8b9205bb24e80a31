package apptest

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
	"pgcast/internal/subprocess"
)

// Process is a running program. It is stopped with the test, and must then exit cleanly.
type Process struct {
	*subprocess.Process
	t      testing.TB
	killed bool
}

// Start starts a command and collects what it prints.
func Start(t testing.TB, command *exec.Cmd) *Process {
	t.Helper()
	process, err := subprocess.Start(command)
	require.NoError(t, err)
	p := &Process{Process: process, t: t}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("output of %v:\n%s", command.Args[1:], p.Output())
		}
	})
	t.Cleanup(p.Stop)
	return p
}

// AwaitOutput waits for the output to match a pattern, and returns the pattern's last group.
func (p *Process) AwaitOutput(pattern string) string {
	p.t.Helper()
	match, err := p.Await(pattern, pgtest.Patience)
	require.NoError(p.t, err)
	return match
}

// Stop interrupts the process, as Ctrl-C does, and waits for a clean exit.
func (p *Process) Stop() {
	p.t.Helper()
	if !p.killed {
		require.NoError(p.t, p.Process.Stop(os.Interrupt, pgtest.Patience))
	}
}

// Kill ends the process with no chance to clean up.
func (p *Process) Kill() {
	p.killed = true
	p.Process.Kill()
}
