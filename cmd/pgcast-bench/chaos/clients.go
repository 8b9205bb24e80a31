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

// A membership is a client's relation to its topic, and the subject of its token.
type membership string

const (
	member membership = "member"
	// revoked is a member for the first half of the run.
	revoked membership = "revoked"
	// outsider has a valid token and a member's cursor, but no right.
	outsider membership = "outsider"
)

// A client follows one topic, and resumes on a random node whenever its connection ends.
type client struct {
	observer
	membership membership
	dial       dialer
	topic      topic
	token      string
	// stalled is held while the client is not to read.
	stalled sync.Mutex
	// ready is set by the first answer to a join.
	ready atomic.Bool

	cursor          string
	joins, refusals int
}

func (c *cluster) token(subject membership) (string, error) {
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
			membership := []membership{revoked, outsider}[index%2]
			if err := r.addClient(ctx, index, membership, protocols[index/2%len(protocols)]); err != nil {
				return err
			}
		}
	}
	leaked := make(chan string, 1)
	for i, c := range r.clients {
		running.Go(func() { r.follow(ctx, c, r.random("client", i), leaked) })
	}
	return retry(ctx, func() error {
		for _, c := range r.clients {
			if !c.ready.Load() {
				return fmt.Errorf("%s got no answer to its join", c.name)
			}
		}
		return nil
	})
}

func (r *run) addClient(ctx context.Context, index int, membership membership, protocol protocol) (err error) {
	c := &client{membership: membership, dial: protocol.dial, topic: topics[index]}
	c.name = fmt.Sprintf("%s of %+v over %s", membership, c.topic, protocol.name)
	c.topics, c.losesRight, c.forbidden = []int{index}, membership != member, never
	if c.token, err = r.token(membership); err != nil {
		return err
	}
	r.clients = append(r.clients, c)
	if membership == outsider {
		c.forbidden = 0
		return nil
	}
	_, err = r.pool.Exec(ctx, "insert into members values ($1, $2) on conflict do nothing", string(membership), c.topic.name)
	return err
}

// follow reconnects until ctx ends. Members put their cursors in leaked, and outsiders try to resume from them.
func (r *run) follow(ctx context.Context, c *client, random *rand.Rand, leaked chan string) {
	for ctx.Err() == nil {
		if c.membership == outsider {
			select {
			case c.cursor = <-leaked:
			default:
			}
		}
		node := r.nodes[random.IntN(len(r.nodes))]
		err := c.listen(ctx, join{addr: node.front.Addr(), key: r.publishableKey, token: c.token, topic: c.topic, after: c.cursor}, leaked)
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
func (c *client) listen(ctx context.Context, j join, leaked chan<- string) error {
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
		if e.gap && c.membership != outsider {
			c.gaps++
		}
		if e.joined {
			c.joins++
			if !hasRight {
				c.admitted++
			}
			c.ready.Store(true)
			select {
			case leaked <- c.cursor:
			default:
			}
		}
		c.stalled.Lock()
		c.stalled.Unlock() //nolint:staticcheck // Only waits.
	}
}
