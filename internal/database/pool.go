package database

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"pgcast/internal/wait"
)

const (
	// TooManyConnections is the SQLSTATE with which Postgres refuses a connection for any of its limits.
	TooManyConnections = "53300"
	// refusalPause is how long a pool stays one connection smaller after a refusal.
	refusalPause = 5 * time.Second
	// reuseWait is how long a caller waits for a busy connection before the pool opens another, which takes as long.
	reuseWait = 10 * time.Millisecond
)

// Pool is a set of connections, or a share of one. Callers get connections in the order in which
// they asked. None may ask for a second while it holds one, since a pool may have only one.
type Pool struct {
	connections *pgxpool.Pool
	released    wait.Wakeup
	size        int
	// limits has a permit for each connection that may be in use: first this share's, and last the whole pool's.
	limits []*semaphore.Weighted
}

// NewPool returns a pool that opens connections as they are needed.
func NewPool(config *pgxpool.Config, options PoolOptions) (*Pool, error) {
	connections, err := openConnections(config, options)
	if err != nil {
		return nil, err
	}
	return (&Pool{connections: connections, released: wait.NewWakeup(), size: options.Size}).Share(options.Size), nil
}

// Share returns a pool that uses this one's connections, but only so many of them at a time: one at least.
func (p *Pool) Share(size int) *Pool {
	share := *p
	share.size = min(max(size, 1), p.size)
	share.limits = slices.Concat([]*semaphore.Weighted{semaphore.NewWeighted(int64(share.size))}, p.limits)
	return &share
}

// Size is the most connections that the pool uses at a time.
func (p *Pool) Size() int { return p.size }

// Address says where the pool connects to.
func (p *Pool) Address() *pgconn.Config { return &p.connections.Config().ConnConfig.Config }

// Reset closes the connections of the whole pool, those in use once they are released.
func (p *Pool) Reset() { p.connections.Reset() }

// Close closes the whole pool.
func (p *Pool) Close() { p.connections.Close() }

// Conn is a connection that is in use. The caller must Release it.
type Conn struct {
	*pgx.Conn
	lent *pgxpool.Conn
	pool *Pool
}

// Release returns the connection. Further calls do nothing.
func (c *Conn) Release() {
	if pool := c.pool; pool != nil {
		c.pool = nil
		c.lent.Release()
		release(pool.limits)
		pool.released.Notify()
	}
}

// Acquire waits for a connection. If Postgres refuses to open one, it waits for one that the pool has.
func (p *Pool) Acquire(ctx context.Context) (*Conn, error) {
	for {
		for i, limit := range p.limits {
			if err := limit.Acquire(ctx, 1); err != nil {
				release(p.limits[:i])
				return nil, err
			}
		}
		for deadline := time.Now().Add(reuseWait); p.allBusy() && time.Now().Before(deadline) && ctx.Err() == nil; {
			wait.For(ctx, p.released, time.Until(deadline))
		}
		conn, err := p.connections.Acquire(ctx)
		if err == nil {
			return &Conn{Conn: conn.Conn(), lent: conn, pool: p}, nil
		}
		if stat := p.connections.Stat(); SQLState(err) != TooManyConnections || stat.AcquiredConns()+stat.IdleConns() == 0 {
			release(p.limits)
			return nil, err
		}
		// Holding back the permits for a while shrinks the pool to what Postgres allows.
		// The share's own permit is released at once, since it may be the only one that the share has.
		own := min(1, len(p.limits)-1)
		release(p.limits[:own])
		time.AfterFunc(refusalPause, func() { release(p.limits[own:]) })
	}
}

func (p *Pool) allBusy() bool {
	stat := p.connections.Stat()
	return stat.IdleConns() == 0 && stat.AcquiredConns() > 0
}

func release(limits []*semaphore.Weighted) {
	for _, limit := range limits {
		limit.Release(1)
	}
}
