package chaos

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"pgcast/internal/faultproxy"
	"pgcast/internal/subprocess"
)

const (
	logTailLines   = 200
	metricsSetting = "PGCAST_METRICS_ADDR=127.0.0.1:0"
)

// A node is one pgcast serve, with a proxy towards its clients and one towards Postgres.
type node struct {
	name, program string
	env           []string
	front, back   *faultproxy.Proxy
	abort         func(error)

	// restarting is held by the fault that is ending and starting the process.
	restarting sync.Mutex
	process    *process
}

type process struct {
	*subprocess.Process
	// earlierLog is the end of what the node's earlier processes printed.
	earlierLog string
	// metricsAddr is set in a soak run.
	metricsAddr string
	// serving is true while an exit would be a fault.
	serving atomic.Bool
}

// start tries again as a supervisor would: serve exits if it cannot reach the database at first.
func (n *node) start(ctx context.Context) error {
	return retry(ctx, func() error {
		command := exec.Command(n.program, "serve")
		command.Env = n.env
		started, err := subprocess.Start(command)
		if err != nil {
			return err
		}
		p := &process{Process: started, earlierLog: n.logTail()}
		n.process = p
		addr, err := p.ListenAddr(waitTimeout)
		if err == nil && slices.Contains(n.env, metricsSetting) {
			p.metricsAddr, err = p.Await(`"msg":"serving metrics","addr":"([^"]+)"`, waitTimeout)
		}
		if err != nil {
			p.Kill()
			return fmt.Errorf("%s did not start:\n%s", n.name, n.logTail())
		}
		p.serving.Store(true)
		go func() {
			if state := p.Wait(); p.serving.Load() {
				n.abort(fmt.Errorf("%s exited by itself: %s", n.name, state))
			}
		}()
		n.front.Switch(int(netip.MustParseAddrPort(addr).Port()))
		return nil
	})
}

// withdraw takes the node out of service, and reports whether it was in service.
func (n *node) withdraw() bool {
	n.front.Switch(faultproxy.Nowhere)
	return n.process != nil && n.process.serving.Swap(false)
}

func (n *node) kill() {
	n.withdraw()
	n.process.Kill()
}

// stop asks the node to stop, which it must then do cleanly.
func (n *node) stop() error {
	if !n.withdraw() {
		return nil
	}
	if err := n.process.Stop(syscall.SIGTERM, waitTimeout); err != nil {
		return fmt.Errorf("%s: %w:\n%s", n.name, err, n.logTail())
	}
	return nil
}

// logTail leaves out the outsiders' refusals, which would crowd out everything else.
func (n *node) logTail() string {
	if n.process == nil {
		return ""
	}
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(n.process.earlierLog+n.process.Output())),
		func(line string) bool { return strings.Contains(line, "Unauthorized") })
	return strings.Join(lines[max(0, len(lines)-logTailLines):], "")
}
