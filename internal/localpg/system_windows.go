package localpg

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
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
