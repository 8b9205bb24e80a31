//go:build unix

package localpg

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
)

type shutdownMode = syscall.Signal

const (
	fastShutdown      = syscall.SIGINT
	immediateShutdown = syscall.SIGQUIT

	errAddressInUse = syscall.EADDRINUSE
)

func (*Server) signal(pid int, mode shutdownMode) error {
	if err := syscall.Kill(pid, mode); err != nil && !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}

func (s *Server) spawn(ctx context.Context, log *os.File, options ...string) (pid int, wait func() error, err error) {
	return s.spawnChild(ctx, log, options)
}

func lockFile(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = f.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, ErrDirInUse
		}
		return nil, err
	}
	return f, nil
}

// account is who Postgres runs as. The zero value is the current user.
type account struct{ credential *syscall.Credential }

// chooseAccount picks, for root, the owner of existing data or else a system
// account, since Postgres refuses to run as root.
func chooseAccount(dataDir string) (account, error) {
	if !isRoot() {
		return account{}, nil
	}
	if info, err := os.Stat(dataDir); err == nil {
		owner := info.Sys().(*syscall.Stat_t)
		if owner.Uid == 0 {
			return account{}, fmt.Errorf("%s belongs to root, which Postgres refuses; give it to another account with chown -R", dataDir)
		}
		return account{&syscall.Credential{Uid: owner.Uid, Gid: owner.Gid}}, nil
	}
	for _, name := range []string{"postgres", "nobody"} {
		u, err := user.Lookup(name)
		if err != nil {
			continue
		}
		uid, uidErr := strconv.Atoi(u.Uid)
		gid, gidErr := strconv.Atoi(u.Gid)
		return account{&syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}, errors.Join(uidErr, gidErr)
	}
	return account{}, errors.New("there is no postgres or nobody account to run Postgres as; create one, or run as a user other than root")
}

func (a account) own(path string) error {
	if a.credential == nil {
		return nil
	}
	return os.Lchown(path, int(a.credential.Uid), int(a.credential.Gid))
}

func (a account) detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Credential: a.credential}
}

// guardScript remembers the last process ID it was sent. Its input ends when
// the owner does, however that happens. A dead Postgres may linger as a zombie,
// so the wait also ends when the PID file goes.
const guardScript = `
pidfile=$1 disposable=$2 pid=
while read -r line; do pid=$line; done
if [ -n "$pid" ] && kill -INT "$pid"; then
	while [ -e "$pidfile" ] && kill -0 "$pid"; do sleep 0.1; done
fi
[ -z "$disposable" ] || rm -rf -- "$disposable"
`

// guard is a small process that cleans up if the owner dies without Stop.
type guard struct {
	cmd   *exec.Cmd
	input io.WriteCloser
}

func startGuard(lock *os.File, pidFile, disposableDir string) (*guard, error) {
	cmd := exec.Command("/bin/sh", "-c", guardScript, "pgcast-postgres-guard", pidFile, disposableDir)
	cmd.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	cmd.SysProcAttr = account{}.detached()
	// Sharing the lock keeps the next owner out until the cleanup is over.
	cmd.ExtraFiles = []*os.File{lock}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &guard{cmd: cmd, input: input}, cmd.Start()
}

func (g *guard) watch(pid int) error {
	_, err := fmt.Fprintln(g.input, pid)
	return err
}

// forget keeps the guard from signalling a process ID that has been reused.
func (g *guard) forget() { _, _ = fmt.Fprintln(g.input) }

func (g *guard) close() {
	_ = g.input.Close()
	_ = g.cmd.Wait()
}
