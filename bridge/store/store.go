// Package store writes for a node: it inserts clients' messages, makes partitions and removes what has expired.
package store

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"pgcast/bridge"
	"pgcast/internal/database"
	"pgcast/internal/fair"
	"pgcast/internal/panics"
	"pgcast/internal/wait"
)

const (
	maxQueued      = 50_000
	maxQueuedBytes = 128 << 20
	maxBatch       = 1000
	maxBatchBytes  = 4 << 20
	// stopGrace is how long a stopping node goes on storing.
	stopGrace = database.QueryTimeout
)

var (
	// ErrUnstorable means that Postgres refuses the message itself, as it does \u0000 in JSON.
	ErrUnstorable = errors.New("the message cannot be stored")
	// ErrAgainstRule means that a user's constraint or trigger refuses the message.
	ErrAgainstRule = errors.New("the message breaks a rule of the database")
	// ErrUncertain means that the connection failed when the message may have been committed.
	ErrUncertain = errors.New("the database did not confirm the message")
)

// rowErrors has the classes of SQLSTATE that one message can cause.
var rowErrors = map[string]error{"22": ErrUnstorable, "54": ErrUnstorable, "23": ErrAgainstRule, "P0": ErrAgainstRule}

type request struct {
	message  *bridge.Message
	lifetime time.Duration
	done     func(error)
}

// Tail is the node's reader of new messages.
type Tail interface {
	Health() error
	Wake()
}

// Store inserts clients' messages in order. All that have queued up during one commit go into the next.
type Store struct {
	pool        *database.Pool
	tail        Tail
	queue       chan request
	queuedBytes atomic.Int64
	quotas      *fair.Slots
}

// New returns a store that inserts through pool while it runs.
func New(pool *database.Pool, tail Tail) *Store {
	return &Store{pool: pool, tail: tail, queue: make(chan request, maxQueued), quotas: fair.NewSlots(quotaBytes)}
}

// Save inserts a client's message to a private topic, from where the tail of
// every node delivers it. It calls done, which must not block, after the commit.
// Replay leaves the message out after lifetime, unless that is 0.
// A sender who has used up its quota of the queue is made to wait.
func (s *Store) Save(m *bridge.Message, lifetime time.Duration, done func(error)) {
	if err := s.tail.Health(); err != nil {
		done(err)
		return
	}
	if err := s.acquireQuota(m); err != nil {
		done(err)
		return
	}
	size := int64(m.Size())
	if s.queuedBytes.Add(size) <= maxQueuedBytes {
		select {
		case s.queue <- request{m, lifetime, done}:
			return
		default:
		}
	}
	s.queuedBytes.Add(-size)
	s.releaseQuota(m)
	done(bridge.ErrBusy)
}

// Run inserts until ctx ends, and then empties the queue: a client that asks for no acknowledgement would never learn of a loss.
func (s *Store) Run(ctx context.Context) {
	saving, release := wait.Outlast(ctx, stopGrace)
	defer release()
	for {
		var batch []request
		size := 0
		for len(batch) == 0 || (len(s.queue) > 0 && len(batch) < maxBatch && size < maxBatchBytes) {
			select {
			case request := <-s.queue:
				batch = append(batch, request)
				size += request.message.Size()
			case <-ctx.Done():
				if len(s.queue) == 0 {
					return
				}
			}
		}
		s.saveBatch(saving, batch)
		s.queuedBytes.Add(-int64(size))
		s.tail.Wake()
	}
}

// saveBatch halves a batch that Postgres refuses, so that a bad message fails alone.
func (s *Store) saveBatch(ctx context.Context, batch []request) {
	err := panics.Try("store", func() error { return s.insert(ctx, batch) })
	if state := database.SQLState(err); state != "" && rowErrors[state[:2]] != nil {
		if half := len(batch) / 2; half > 0 {
			s.saveBatch(ctx, batch[:half])
			s.saveBatch(ctx, batch[half:])
			return
		}
		err = fmt.Errorf("%w: %w", rowErrors[state[:2]], err)
	}
	for _, request := range batch {
		s.releaseQuota(request.message)
		_ = panics.Catch("store", func() { request.done(err) })
	}
}

func (s *Store) insert(ctx context.Context, batch []request) error {
	n := len(batch)
	ids, origins, lifetimes := make([][16]byte, n), make([]int64, n), make([]int32, n)
	topics, events, senders := make([]string, n), make([]string, n), make([]*string, n)
	texts, binaries := make([]*string, n), make([][]byte, n)
	for i, request := range batch {
		m := request.message
		ids[i], origins[i], lifetimes[i] = uuid.New(), m.Origin, int32(request.lifetime.Seconds())
		topics[i], events[i] = m.Topic.Name, m.Event
		if m.FromClient {
			senders[i] = &m.Sender
		}
		if m.Binary {
			binaries[i] = append([]byte{}, m.Payload...) // Empty, not NULL.
		} else {
			texts[i] = new(database.JSONText(m.Payload))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, database.QueryTimeout)
	defer cancel()
	return s.pool.Use(ctx, func(conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `select realtime._store(
			ids => $1, topics => $2, events => $3, payloads => $4, binary_payloads => $5, senders => $6, origins => $7, lifetimes => $8)`,
			ids, topics, events, texts, binaries, senders, origins, lifetimes)
		if err != nil && conn.IsClosed() {
			return fmt.Errorf("%w: %w", ErrUncertain, err)
		}
		return err
	})
}
