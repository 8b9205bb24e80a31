package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"pgcast/server/auth"
)

// A standing is a client's relation to its topic, and the subject of its token.
type standing string

const (
	member standing = "member"
	// revoked is a member for the first half of the run.
	revoked standing = "revoked"
	// outsider has a valid token and a member's cursor, but no right.
	outsider standing = "outsider"
)

// A client follows one topic, and resumes on a random node whenever its connection ends.
type client struct {
	witness
	standing standing
	dial     dialer
	topic    topic
	token    string
	// stalled is held while the client is not to read.
	stalled sync.Mutex
	// ready is set by the first answer to a join.
	ready atomic.Bool

	cursor          string
	joins, refusals int
}

func (c *cluster) token(subject standing) (string, error) {
	return auth.Sign(c.jwtSecret, map[string]any{"role": "authenticated", "sub": subject, "exp": time.Now().AddDate(0, 1, 0).Unix()})
}

// startClients returns once every client has had its first answer.
func (r *run) startClients(ctx context.Context, running *sync.WaitGroup) error {
	for index, topic := range topics {
		for _, protocol := range protocols {
			if err := r.addClient(ctx, index, member, protocol); err != nil {
				return err
			}
		}
		if topic.private {
			standing := []standing{revoked, outsider}[index%2]
			if err := r.addClient(ctx, index, standing, protocols[index/2%len(protocols)]); err != nil {
				return err
			}
		}
	}
	lent := make(chan string, 1)
	for i, c := range r.clients {
		running.Go(func() { r.follow(ctx, c, r.random("client", i), lent) })
	}
	return persist(ctx, func() error {
		for _, c := range r.clients {
			if !c.ready.Load() {
				return fmt.Errorf("%s got no answer to its join", c.name)
			}
		}
		return nil
	})
}

func (r *run) addClient(ctx context.Context, index int, standing standing, protocol protocol) (err error) {
	c := &client{standing: standing, dial: protocol.dial, topic: topics[index]}
	c.name = fmt.Sprintf("%s of %+v over %s", standing, c.topic, protocol.name)
	c.topics, c.losesRight, c.forbidden = []int{index}, standing != member, never
	if c.token, err = r.token(standing); err != nil {
		return err
	}
	r.clients = append(r.clients, c)
	if standing == outsider {
		c.forbidden = 0
		return nil
	}
	_, err = r.pool.Exec(ctx, "insert into members values ($1, $2) on conflict do nothing", string(standing), c.topic.name)
	return err
}

// follow passes cursors from members to outsiders through lent.
func (r *run) follow(ctx context.Context, c *client, random *rand.Rand, lent chan string) {
	for ctx.Err() == nil {
		if c.standing == outsider {
			select {
			case c.cursor = <-lent:
			default:
			}
		}
		node := r.nodes[random.IntN(len(r.nodes))]
		err := c.listen(ctx, join{addr: node.front.Addr(), key: r.publishableKey, token: c.token, topic: c.topic, after: c.cursor}, lent)
		pause := 200 * time.Millisecond
		if errors.Is(err, errRefused) {
			c.refusals++
			c.ready.Store(true)
			pause = 2 * time.Second
		}
		_ = sleep(ctx, upTo(random, pause))
	}
}

// listen holds one connection to its end.
func (c *client) listen(ctx context.Context, j join, lent chan<- string) error {
	c.mu.Lock()
	hasRight := c.forbidden == never
	c.mu.Unlock()
	s, err := c.dial(ctx, j)
	if err != nil {
		return err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	for {
		e, err := s.next()
		if err != nil {
			return err
		}
		if e.cursor != "" {
			c.cursor = e.cursor
		}
		if e.isMessage {
			c.saw(e.message)
		}
		if e.gap && c.standing != outsider {
			c.gaps++
		}
		if e.joined {
			c.joins++
			if !hasRight {
				c.admitted++
			}
			c.ready.Store(true)
			select {
			case lent <- c.cursor:
			default:
			}
		}
		c.stalled.Lock()
		c.stalled.Unlock() //nolint:staticcheck // Only waits.
	}
}
