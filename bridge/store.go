package bridge

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/internal/wait"
)

const (
	maxQueuedStores     = 50_000
	maxQueuedStoreBytes = 128 << 20
	maxStoreBatch       = 1000
	maxStoreBatchBytes  = 4 << 20
	// storeGrace is how long a stopping node goes on storing.
	storeGrace = queryTimeout
)

var (
	// ErrUnstorable means that Postgres refuses the message itself, as it does \u0000 in JSON.
	ErrUnstorable = errors.New("the message cannot be stored")
	// ErrAgainstRule means that a user's constraint or trigger refuses the message.
	ErrAgainstRule = errors.New("the message breaks a rule of the database")
	// ErrUncertain means that the connection failed when the message may have been committed.
	ErrUncertain = errors.New("the database did not confirm the message")
)

// faultsOfARow has the classes of SQLSTATE that one message can cause.
var faultsOfARow = map[string]error{"22": ErrUnstorable, "54": ErrUnstorable, "23": ErrAgainstRule, "P0": ErrAgainstRule}

type storeRequest struct {
	message  *Message
	lifetime time.Duration
	done     func(error)
}

// store inserts clients' messages in order, as many to a commit as have queued up.
type store struct {
	pool        *pgxpool.Pool
	pacer       *pacer
	queue       chan storeRequest
	queuedBytes atomic.Int64
	shares      shares
}

// Store saves a client's message to a private topic, from where the reader of
// every node delivers it. It calls done, which must not block, after the commit.
// Replay leaves the message out after lifetime, unless that is 0.
// A sender who has used up its share of the queue is made to wait.
func (b *Bridge) Store(m *Message, lifetime time.Duration, done func(error)) {
	if err := b.Health(); err != nil {
		done(err)
		return
	}
	if err := b.store.shares.take(m); err != nil {
		done(err)
		return
	}
	size := int64(m.Size())
	if b.store.queuedBytes.Add(size) <= maxQueuedStoreBytes {
		select {
		case b.store.queue <- storeRequest{m, lifetime, done}:
			return
		default:
		}
	}
	b.store.queuedBytes.Add(-size)
	b.store.shares.giveBack(m)
	done(ErrBusy)
}

// run empties the queue before it stops: a client that asks for no acknowledgement would never learn of the loss.
func (s *store) run(ctx context.Context) error {
	saving, release := wait.Outlast(ctx, storeGrace)
	defer release()
	for {
		var batch []storeRequest
		size := 0
		for len(batch) == 0 || (len(s.queue) > 0 && len(batch) < maxStoreBatch && size < maxStoreBatchBytes) {
			select {
			case request := <-s.queue:
				batch = append(batch, request)
				size += request.message.Size()
			case <-ctx.Done():
				if len(s.queue) == 0 {
					return nil
				}
			}
		}
		s.save(saving, batch)
		s.queuedBytes.Add(-int64(size))
		s.pacer.ring()
	}
}

// save halves a batch that Postgres refuses, so that a bad message fails alone.
func (s *store) save(ctx context.Context, batch []storeRequest) {
	err := s.insert(ctx, batch)
	if state := SQLState(err); state != "" && faultsOfARow[state[:2]] != nil {
		if half := len(batch) / 2; half > 0 {
			s.save(ctx, batch[:half])
			s.save(ctx, batch[half:])
			return
		}
		err = fmt.Errorf("%w: %w", faultsOfARow[state[:2]], err)
	}
	for _, request := range batch {
		s.shares.giveBack(request.message)
		request.done(err)
	}
}

func (s *store) insert(ctx context.Context, batch []storeRequest) error {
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
			texts[i] = new(string(m.Payload))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	_, err = conn.Exec(ctx, "select realtime._store($1, $2, $3, $4, $5, $6, $7, $8)",
		ids, topics, events, texts, binaries, senders, origins, lifetimes)
	if err != nil && conn.Conn().IsClosed() {
		return fmt.Errorf("%w: %w", ErrUncertain, err)
	}
	return err
}
