package apptest

import (
	"os"
	"os/exec"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

// Process is a running program. It is stopped with the test, and must then exit cleanly.
type Process struct {
	t       testing.TB
	command *exec.Cmd
	exited  chan struct{}
	killed  bool

	mu      sync.Mutex
	output  []byte
	written chan struct{}
}

// Start starts a command and collects what it prints.
func Start(t testing.TB, command *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, command: command, exited: make(chan struct{}), written: make(chan struct{})}
	command.Stdout, command.Stderr = p, p
	require.NoError(t, command.Start())
	go func() {
		_ = command.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		defer func() {
			if t.Failed() {
				t.Logf("output of %v:\n%s", command.Args[1:], p.Output())
			}
		}()
		p.Stop()
	})
	return p
}

func (p *Process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.output = append(p.output, text...)
	close(p.written)
	p.written = make(chan struct{})
	return len(text), nil
}

// Output returns what the process has printed so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return string(p.output)
}

// AwaitOutput waits for the output to match a pattern, and returns the pattern's last group.
func (p *Process) AwaitOutput(pattern string) string {
	p.t.Helper()
	expression, timeout := regexp.MustCompile(pattern), time.After(pgtest.Patience)
	for ended := false; ; {
		p.mu.Lock()
		match, written := expression.FindStringSubmatch(string(p.output)), p.written
		p.mu.Unlock()
		if match != nil {
			return match[len(match)-1]
		}
		require.False(p.t, ended, "the process never printed %s", pattern)
		select {
		case <-written:
		case <-p.exited:
			ended = true
		case <-timeout:
			ended = true
		}
	}
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.command.Process.Pid }

// Stop interrupts the process, as Ctrl-C does, and waits for a clean exit.
func (p *Process) Stop() {
	p.t.Helper()
	if p.killed {
		return
	}
	_ = p.command.Process.Signal(os.Interrupt)
	select {
	case <-p.exited:
		require.Zero(p.t, p.command.ProcessState.ExitCode(), "exit code")
	case <-time.After(pgtest.Patience):
		p.Kill()
		require.Fail(p.t, "the process did not stop")
	}
}

// Kill ends the process with no chance to clean up.
func (p *Process) Kill() {
	p.killed = true
	_ = p.command.Process.Kill()
	<-p.exited
}
