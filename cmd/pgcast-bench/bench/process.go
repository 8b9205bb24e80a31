package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"pgcast/internal/subprocess"
)

// stallTimeout is how long anything may make no progress before the run fails.
const stallTimeout = 15 * time.Second

// command sees only env, so that the caller's shell cannot change a setting.
func (t *trial) command(ctx context.Context, env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, t.program.path(t.cfg), args...) //nolint:gosec // The user names the program.
	cmd.Env = append([]string{}, env...)
	cmd.Dir = t.dir
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 2 * time.Second
	return cmd
}

// spawn runs the trial's program until ctx ends, and returns once readyURL answers 200.
func (t *trial) spawn(ctx context.Context, readyURL string, env []string, args ...string) error {
	process, err := subprocess.Start(t.command(ctx, env, args...))
	if err != nil {
		return err
	}
	t.processes = append(t.processes, process)
	go func() { t.fail(fmt.Errorf("%s stopped: %s", filepath.Base(t.program.path(t.cfg)), process.Wait())) }()
	t.onEnd(func() { process.Wait() })

	for deadline := now() + stallTimeout; ; {
		_, err := t.request(ctx, httpCall{method: http.MethodGet, url: readyURL, status: http.StatusOK})
		if err == nil || now() > deadline {
			return err
		}
		if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}

// logTail is the end of the server's log, worded to follow an error.
func logTail(p *subprocess.Process) string {
	log := p.Output()
	if len(log) == 0 {
		return ""
	}
	return "\nthe server's log ends:\n" + strings.TrimSpace(log[max(0, len(log)-1500):])
}

func freeLoopbackAddr(ctx context.Context) (netip.AddrPort, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", "127.0.0.1:0")
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.MustParseAddrPort(listener.Addr().String()), listener.Close()
}

// An httpCall is a request and the status that means success.
type httpCall struct {
	method, url string
	header      http.Header
	body        []byte
	status      int
}

func (t *trial) request(ctx context.Context, call httpCall) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, call.method, call.url, bytes.NewReader(call.body))
	if err != nil {
		return nil, err
	}
	if call.header != nil {
		request.Header = call.header
	}
	response, err := t.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != call.status {
		err = fmt.Errorf("%s %s: %s: %.200s", call.method, request.URL.Path, response.Status, body)
	}
	return body, err
}
