package chaos

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/tidwall/gjson"

	"pgcast/internal/faultproxy"
)

// A node is one pgcast serve, with a proxy towards its clients and one towards Postgres.
type node struct {
	name, program string
	env           []string
	front, back   *faultproxy.Proxy
	abort         func(error)
	log           nodeLog

	// restarting is held by the fault that is ending and starting the process.
	restarting sync.Mutex
	process    *process
}

type process struct {
	*exec.Cmd
	exited chan struct{}
	// serving is true while an exit would be a surprise.
	serving atomic.Bool
}

// start tries again as a supervisor would: serve exits if it cannot reach the database at first.
func (n *node) start(ctx context.Context) error {
	return persist(ctx, func() error {
		listening := n.log.awaitPort()
		p := &process{Cmd: exec.Command(n.program, "serve"), exited: make(chan struct{})}
		p.Env, p.Stdout, p.Stderr = n.env, &n.log, &n.log
		if err := p.Start(); err != nil {
			return err
		}
		n.process = p
		go func() {
			defer close(p.exited)
			if err := p.Wait(); p.serving.Load() {
				n.abort(errors.Join(fmt.Errorf("%s exited by itself", n.name), err))
			}
		}()
		select {
		case port := <-listening:
			p.serving.Store(true)
			n.front.Switch(port)
			return nil
		case <-p.exited:
		case <-time.After(patience):
			n.kill()
		}
		return fmt.Errorf("%s did not start:\n%s", n.name, n.log.tail())
	})
}

func (n *node) signal(signal os.Signal) {
	n.front.Switch(faultproxy.Nowhere)
	n.process.serving.Store(false)
	_ = n.process.Process.Signal(signal)
}

func (n *node) kill() {
	n.signal(os.Kill)
	<-n.process.exited
}

// stop asks the node to stop, which it must then do cleanly.
func (n *node) stop() error {
	p := n.process
	if p == nil || !p.serving.Load() {
		return nil
	}
	n.signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(patience):
		n.signal(syscall.SIGQUIT) // Prints where it is stuck.
		<-p.exited
	}
	if !p.ProcessState.Success() {
		return fmt.Errorf("%s did not stop cleanly (%s):\n%s", n.name, p.ProcessState, n.log.tail())
	}
	return nil
}

// nodeLog keeps the end of a node's output, and finds its ports there.
type nodeLog struct {
	mu         sync.Mutex
	lines      []string
	unfinished string
	listening  chan int
	metrics    string
}

const logTailLines = 200

func (l *nodeLog) Write(output []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines := strings.Split(l.unfinished+string(output), "\n")
	l.unfinished = lines[len(lines)-1]
	for _, line := range lines[:len(lines)-1] {
		if l.listening != nil && gjson.Get(line, "msg").Str == "listening" {
			addr, _ := netip.ParseAddrPort(gjson.Get(line, "addr").Str)
			l.listening <- int(addr.Port())
			l.listening = nil
		}
		if gjson.Get(line, "msg").Str == "serving metrics" {
			l.metrics = gjson.Get(line, "addr").Str
		}
		// The outsiders' refusals would crowd out everything else.
		if !strings.Contains(line, "Unauthorized") {
			l.lines = append(l.lines[max(0, len(l.lines)-logTailLines):], line)
		}
	}
	return len(output), nil
}

func (l *nodeLog) awaitPort() <-chan int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listening = make(chan int, 1)
	return l.listening
}

func (l *nodeLog) metricsAddr() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.metrics
}

func (l *nodeLog) tail() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.lines, "\n")
}
