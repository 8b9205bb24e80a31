package localpg

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	pollInterval = 10 * time.Millisecond

	// shutdownTimeout is how long a clean shutdown may take before it is cut
	// short, which loses nothing committed.
	shutdownTimeout = time.Minute

	// logTailBytes is how much of the log an error quotes.
	logTailBytes = 4096
)

// process is one run of the postgres program.
type process struct {
	pid  int
	done chan struct{}
	err  error // set before done closes
}

// command runs one of Postgres's programs under its account, out of reach of
// the terminal's Ctrl-C and of the user's PG* variables.
func (s *Server) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, s.Program(name), args...)
	cmd.Dir = s.dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	cmd.Env = append(cmd.Env, "LC_ALL=C", "TZ=UTC")
	cmd.SysProcAttr = s.account.detached()
	return cmd
}

func (s *Server) explainDenial(err error) error {
	if isRoot() && errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: Postgres does not run as root, and the unprivileged account it runs as must be able to reach both %s and %s", err, s.dir, s.binDir)
	}
	return err
}

// launch starts Postgres and waits until it accepts connections.
func (s *Server) launch(ctx context.Context) error {
	if err := s.writeSettings(); err != nil {
		return err
	}
	log, err := os.OpenFile(s.LogFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	before, err := log.Stat()
	if err != nil {
		return err
	}

	pid, wait, err := s.spawn(ctx, log, "-h", host, "-p", strconv.Itoa(s.port),
		"-c", "unix_socket_directories=", "-c", "config_file="+s.file("settings.conf"))
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		return s.startFailure(before.Size())
	} else if err != nil {
		return s.explainDenial(err)
	}
	p, guard := &process{pid: pid, done: make(chan struct{})}, s.guard
	s.process = p
	err = guard.watch(p.pid)
	go func() {
		p.err = wait()
		guard.forget()
		close(p.done)
	}()
	if err == nil {
		err = s.awaitReady(ctx, before.Size())
	}
	if err != nil {
		return errors.Join(err, s.shutDown(immediateShutdown))
	}
	return nil
}

// spawnChild runs Postgres as a child of this process, and returns a function that waits for its end.
func (s *Server) spawnChild(ctx context.Context, log *os.File, options []string) (pid int, wait func() error, err error) {
	cmd := s.command(context.WithoutCancel(ctx), "postgres", append([]string{"-D", s.DataDir()}, options...)...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return 0, nil, err
	}
	return cmd.Process.Pid, cmd.Wait, nil
}

func (s *Server) startFailure(logOffset int64) error {
	log := s.logSince(logOffset)
	if strings.Contains(log, "Is another postmaster already running on port") {
		return portInUse(s.port)
	}
	return fmt.Errorf("postgres exited while starting:\n%s", log)
}

func (s *Server) awaitReady(ctx context.Context, logOffset int64) error {
	for !s.ready() {
		select {
		case <-s.process.done:
			return s.startFailure(logOffset)
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
	return nil
}

// ready reads the status that Postgres publishes for pg_ctl. The process ID
// tells this run's file from one that an earlier run left.
func (s *Server) ready() bool {
	const pidLine, statusLine = 0, 7
	text, err := os.ReadFile(s.pidFile())
	lines := strings.Split(string(text), "\n")
	if err != nil || len(lines) <= statusLine || strings.TrimSpace(lines[pidLine]) != strconv.Itoa(s.process.pid) {
		return false
	}
	status := strings.TrimSpace(lines[statusLine])
	return status == "ready" || status == "standby"
}

func (s *Server) logSince(offset int64) string {
	text, err := os.ReadFile(s.LogFile())
	if err != nil {
		return err.Error()
	}
	size := int64(len(text))
	return strings.TrimSpace(string(text[min(size, max(offset, size-logTailBytes)):]))
}

// shutDown ends Postgres, if it runs, and waits for it.
func (s *Server) shutDown(mode shutdownMode) error {
	p := s.process
	if p == nil {
		return nil
	}
	select {
	case <-p.done:
		s.process = nil
		return nil
	default:
	}
	if err := s.signal(p.pid, mode); err != nil {
		return fmt.Errorf("stop Postgres: %w", err)
	}
	select {
	case <-p.done:
		s.process = nil
		if p.err != nil && mode == fastShutdown {
			return fmt.Errorf("stop Postgres: %w\n%s", p.err, s.logSince(0))
		}
		return nil
	case <-time.After(shutdownTimeout):
		err := fmt.Errorf("stop Postgres: process %d still ran after %s", p.pid, shutdownTimeout)
		if mode == fastShutdown {
			err = errors.Join(err, s.shutDown(immediateShutdown))
		}
		return err
	}
}
