package localpg

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

type shutdownMode string

const (
	fastShutdown      shutdownMode = "INT"
	immediateShutdown shutdownMode = "QUIT"

	errAddressInUse = windows.WSAEADDRINUSE
)

// signal goes through pg_ctl, which speaks Postgres's stand-in for signals.
func (s *Server) signal(pid int, mode shutdownMode) error {
	output, err := s.command(context.Background(), "pg_ctl", "kill", string(mode), strconv.Itoa(pid)).CombinedOutput()
	if err != nil {
		return fmt.Errorf("pg_ctl kill: %w: %s", err, output)
	}
	return nil
}

// spawn goes through pg_ctl for an administrator, as whom Postgres refuses to run: pg_ctl gives up those rights.
func (s *Server) spawn(ctx context.Context, log *os.File, options ...string) (pid int, wait func() error, err error) {
	if !windows.GetCurrentProcessToken().IsElevated() {
		return s.spawnChild(ctx, log, options)
	}
	cmd := s.command(ctx, "pg_ctl", "start", "--wait", "--timeout=3600", "-D", s.DataDir(), "-o", `"`+strings.Join(options, `" "`)+`"`)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return 0, nil, err
	}
	// What pg_ctl starts joins the guard's job too.
	if err := errors.Join(s.guard.watch(cmd.Process.Pid), cmd.Wait()); err != nil {
		return 0, nil, err
	}
	text, err := os.ReadFile(s.pidFile())
	if err == nil {
		_, err = fmt.Sscan(string(text), &pid)
	}
	if err != nil {
		return 0, nil, err
	}
	postgres, err := os.FindProcess(pid)
	return pid, func() error {
		state, err := postgres.Wait()
		if err == nil && !state.Success() {
			err = errors.New(state.String())
		}
		return err
	}, err
}

func lockFile(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	const flags = windows.LOCKFILE_EXCLUSIVE_LOCK | windows.LOCKFILE_FAIL_IMMEDIATELY
	if err := windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, &windows.Overlapped{}); err != nil {
		_ = f.Close()
		if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
			return nil, ErrDirInUse
		}
		return nil, err
	}
	return f, nil
}

// account is always the current user.
type account struct{}

func chooseAccount(string) (account, error) { return account{}, nil }

func (account) own(string) error { return nil }

func (account) detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.CREATE_NO_WINDOW}
}

// guard is a job object: Windows ends its processes when the owner ends.
type guard struct{ job windows.Handle }

func startGuard(*os.File, string, string) (*guard, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	if _, err := windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits))); err != nil {
		return nil, errors.Join(err, windows.CloseHandle(job))
	}
	return &guard{job: job}, nil
}

func (g *guard) watch(pid int) error {
	process, err := windows.OpenProcess(windows.PROCESS_SET_QUOTA|windows.PROCESS_TERMINATE, false, uint32(pid))
	if err != nil {
		return err
	}
	return errors.Join(windows.AssignProcessToJobObject(g.job, process), windows.CloseHandle(process))
}

func (*guard) forget() {}

func (g *guard) close() { _ = windows.CloseHandle(g.job) }
