// Package subprocess supervises a child process for the tests, the benchmark and the chaos run.
package subprocess

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"time"
)

// keptOutputBytes bounds the memory that a talkative process costs. Older output is discarded.
const keptOutputBytes = 16 << 20

// Process is a running program whose standard output and error are collected.
type Process struct {
	command *exec.Cmd
	exited  chan struct{}

	mu     sync.Mutex
	output []byte
	// written is closed and replaced whenever output grows.
	written chan struct{}
}

// Start starts a command.
func Start(command *exec.Cmd) (*Process, error) {
	p := &Process{command: command, exited: make(chan struct{}), written: make(chan struct{})}
	command.Stdout, command.Stderr = p, p
	if err := command.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = command.Wait() // State has the result.
		close(p.exited)
	}()
	return p, nil
}

// Write collects the process's output.
func (p *Process) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.output = append(p.output[max(0, len(p.output)-keptOutputBytes):], text...)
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

// Await waits for the output to match a pattern, and returns the pattern's last group.
func (p *Process) Await(pattern string, timeout time.Duration) (string, error) {
	expression, expired := regexp.MustCompile(pattern), time.After(timeout)
	for lastLook := false; ; {
		p.mu.Lock()
		match, written := expression.FindSubmatch(p.output), p.written
		p.mu.Unlock()
		if match != nil {
			return string(match[len(match)-1]), nil
		} else if lastLook {
			return "", fmt.Errorf("the process never printed %s", pattern)
		}
		select {
		case <-written:
		case <-p.exited:
			lastLook = true
		case <-expired:
			lastLook = true
		}
	}
}

// ListenAddr waits for a pgcast node to log the address that it serves clients at.
func (p *Process) ListenAddr(timeout time.Duration) (string, error) {
	return p.Await(`"msg":"listening","addr":"([^"]+)"`, timeout)
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.command.Process.Pid }

// Signal sends a signal.
func (p *Process) Signal(signal os.Signal) error { return p.command.Process.Signal(signal) }

// Wait returns how the process ended, once it has.
func (p *Process) Wait() *os.ProcessState {
	<-p.exited
	return p.command.ProcessState
}

// Stop sends a signal, and fails unless the process then exits with status 0 in time.
// A Go program that is late prints its goroutines' stacks before it ends.
func (p *Process) Stop(signal os.Signal, timeout time.Duration) error {
	_ = p.Signal(signal) // It fails only if the process has exited.
	late := time.AfterFunc(timeout, func() {
		_ = p.Signal(syscall.SIGQUIT)
		time.AfterFunc(time.Second, p.Kill)
	})
	defer late.Stop()
	if state := p.Wait(); !state.Success() {
		return fmt.Errorf("the process did not stop cleanly: %s", state)
	}
	return nil
}

// Kill ends the process with no chance to clean up.
func (p *Process) Kill() {
	_ = p.command.Process.Kill()
	p.Wait()
}
