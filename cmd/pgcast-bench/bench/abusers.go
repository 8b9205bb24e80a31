package bench

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// An abuse is what an anonymous socket does over and over, at the rate that the limits allow.
type abuse struct {
	name      string
	perSecond int
	// frames returns what a socket sends in one step.
	frames func(socket, step int) [][]byte
	// path, if set, is requested in each step.
	path string
	// deaf sockets read nothing.
	deaf bool
}

func abuses() []abuse {
	const topicLimit, joinRate, messageRate = 1000, 100, 1000
	frame := func(topic, event, payload string) []byte {
		return clientFrame(opText, []byte(`["1","1","realtime:`+topic+`","`+event+`",`+payload+`]`))
	}
	join := func(topic, config string) []byte { return frame(topic, "phx_join", `{"config":`+config+`}`) }
	own := func(socket, step int) string { return fmt.Sprintf("%d-%d", socket, step%topicLimit) }
	joins := func(config string) func(int, int) [][]byte {
		return func(socket, step int) [][]byte { return [][]byte{join(own(socket, step), config)} }
	}
	changes := func(count int, entry string) func(int, int) [][]byte {
		return joins(`{"postgres_changes":[` + strings.Repeat(entry+",", count-1) + entry + `]}`)
	}
	broadcasts := func(size, socketsPerTopic int) func(int, int) [][]byte {
		payload := `{"event":"e","payload":"` + strings.Repeat("x", size) + `"}`
		return func(socket, step int) [][]byte {
			// Neighbours, which are on different nodes, share each topic.
			topic := fmt.Sprintf("%d-%d", size, socket/socketsPerTopic)
			if step == 0 {
				return [][]byte{join(topic, `{"broadcast":{"self":true,"ack":true}}`)}
			}
			return [][]byte{frame(topic, "broadcast", payload)}
		}
	}
	state := `{"event":"track","payload":{"pad":"` + strings.Repeat("x", 65_000) + `"}}`
	return []abuse{
		{name: "joins with replay", perSecond: joinRate, frames: func(int, int) [][]byte {
			return [][]byte{join("lobby", `{"private":true,"broadcast":{"replay":{"since":0,"limit":1000}}}`)}
		}},
		{name: "denied joins", perSecond: joinRate, frames: joins(`{"private":true}`)},
		{name: "refused entries", perSecond: 8, frames: changes(30, `{"table":"none","filter":"id=eq.`+strings.Repeat("1", 8000)+`"}`)},
		{name: "wildcards", perSecond: joinRate, frames: changes(100, `{"event":"*","schema":"*","filter":"body=neq.x"}`)},
		{name: "slow filters", perSecond: joinRate, frames: func(socket, step int) [][]byte {
			filter := fmt.Sprintf(`body=match.^(a*)*(a*)*(a*)*\\1\\2\\3(a*)\\4b(%d)?$`, socket*topicLimit+step%topicLimit)
			return changes(1, `{"table":"tasks","filter":"`+filter+`"}`)(socket, step)
		}},
		{name: "presence", perSecond: 30, frames: func(socket, step int) [][]byte {
			return [][]byte{join(own(socket, step), `{"presence":{"enabled":true}}`), frame(own(socket, step), "presence", state)}
		}},
		{name: "lists of members", perSecond: joinRate, frames: func(socket, step int) [][]byte {
			// Two of every three sockets are members, and the third keeps asking for the list.
			if socket%3 == 0 {
				return [][]byte{join("members", `{"presence":{"enabled":true}}`)}
			} else if step == 0 {
				return [][]byte{join("members", `{}`), frame("members", "presence", state)}
			}
			return nil
		}},
		{name: "large broadcasts", perSecond: 1, frames: broadcasts(2_900_000, 2)},
		{name: "small broadcasts", perSecond: messageRate, frames: broadcasts(100, abuserCount)},
		{name: "not reading", perSecond: 2, frames: broadcasts(1_000_000, 2), deaf: true},
		{name: "row loads", perSecond: joinRate, path: "/realtime/v1/rows/notes:public?private=true&table=notes&apikey="},
	}
}

// A crowd is the anonymous sockets. Each connects again when the node closes it.
type crowd struct {
	abuses []abuse
	// answered counts, for each abuse, the steps that the node took or answered.
	answered []atomic.Int64
	running  sync.WaitGroup
}

func (t *trial) abuse(ctx context.Context, nodes []*pgcastServer) *crowd {
	c := &crowd{abuses: abuses()}
	c.answered = make([]atomic.Int64, len(c.abuses))
	for socket := range abuserCount {
		c.running.Go(func() {
			for kind := socket * len(c.abuses) / abuserCount; ctx.Err() == nil; _ = sleep(ctx, 100*time.Millisecond) {
				c.connect(ctx, t, nodes[socket%len(nodes)], socket, kind)
			}
		})
	}
	return c
}

// connect returns when the socket has been closed.
func (c *crowd) connect(ctx context.Context, t *trial, node *pgcastServer, socket, kind int) {
	client, err := node.dial(ctx)
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The load shares the processors with the node, so it skips the cost of a WebSocket library.
	conn := client.Conn.NetConn()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	a := c.abuses[kind]
	if !a.deaf {
		c.running.Go(func() {
			defer cancel()
			for buffer := make([]byte, 128<<10); ; c.answered[kind].Add(1) {
				if _, err := conn.Read(buffer); err != nil {
					return
				}
			}
		})
	}
	// Steps go in bunches, as a client that is behind its schedule sends them.
	const bunch = 20 * time.Millisecond
	for step, began := 0, now(); ctx.Err() == nil; step++ {
		if early := began + time.Duration(step)*time.Second/time.Duration(a.perSecond) - now(); early > bunch {
			_ = sleep(ctx, early)
		}
		if a.path != "" {
			url := "http://" + node.addr.String() + a.path + node.publishableKey
			// A refusal for the sender's share counts too. Any other would mean that the request is wrong.
			body, err := t.request(ctx, httpCall{method: http.MethodGet, url: url, status: http.StatusOK})
			if err == nil || bytes.Contains(body, []byte("ServerBusy")) {
				c.answered[kind].Add(1)
			}
			continue
		}
		for _, frame := range a.frames(socket, step) {
			if _, err := conn.Write(frame); err != nil {
				return
			}
		}
		if a.deaf {
			c.answered[kind].Add(1)
		}
	}
}

func (c *crowd) wait() { c.running.Wait() }

// check fails a run in which some kind of abuse never reached the node.
func (c *crowd) check() error {
	for kind, a := range c.abuses {
		if c.answered[kind].Load() == 0 {
			return fmt.Errorf("the sockets that try %s got no answer", a.name)
		}
	}
	return nil
}
