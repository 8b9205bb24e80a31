package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	writers = 8
	// slowWriters keep their transactions open while the others commit.
	slowWriters = 2
	maxBatch    = 500

	sendBatch = `with noted as (insert into committed values ($1))
		select count(realtime.send(jsonb_build_object('n', n, 'pad', repeat('x', $3)), 'e', $4, $5)) from generate_series($1::int, $2::int - 1) n`
)

var errRolledBack = errors.New("rolled back on purpose")

// write runs transactions until the run is over. Those that a crash ends are not repeated.
func (r *run) write(ctx context.Context, random *rand.Rand, slow bool) error {
	for r.done() < 1 {
		if err := retry(ctx, func() error { return r.randomTransaction(ctx, random, slow) }); err != nil {
			return fmt.Errorf("write: %w", err)
		}
	}
	return nil
}

func (r *run) randomTransaction(ctx context.Context, random *rand.Rand, slow bool) error {
	err := r.transact(ctx, func(tx pgx.Tx, t *transaction) (kept int, err error) {
		for range 1 + random.IntN(3) {
			topic, size, pad := random.IntN(len(topics)), 1+random.IntN(20), random.IntN(100)
			switch random.IntN(200) {
			case 0:
				size = 1 + random.IntN(maxBatch)
			case 1, 2:
				pad = 3000 // Too large to travel with its page.
			}
			if err := r.pace.WaitN(ctx, size); err != nil {
				return 0, err
			}
			if b := r.ledger.add(t, topic, size); random.IntN(20) == 0 {
				err = sendAndUndo(ctx, tx, b, pad)
			} else {
				err, kept = send(ctx, tx, b, pad), kept+size
			}
			if err == nil && slow {
				err = sleep(ctx, upTo(random, 3*time.Second))
			}
			if err != nil {
				return 0, err
			}
		}
		if random.IntN(10) == 0 {
			return 0, errRolledBack
		}
		return kept, nil
	})
	if errors.Is(err, errRolledBack) {
		return nil
	}
	return err
}

func (r *run) transact(ctx context.Context, body func(pgx.Tx, *transaction) (kept int, err error)) error {
	t, kept := &transaction{acknowledged: never}, 0
	err := pgx.BeginFunc(ctx, r.pool, func(tx pgx.Tx) (err error) {
		kept, err = body(tx, t)
		return err
	})
	if err == nil {
		t.acknowledged = r.ledger.now()
		r.acknowledged.Add(int64(kept))
	}
	return err
}

func send(ctx context.Context, tx pgx.Tx, b *batch, pad int) error {
	_, err := tx.Exec(ctx, sendBatch, b.first, b.end, pad, topics[b.topic].name, topics[b.topic].private)
	return err
}

func sendAndUndo(ctx context.Context, tx pgx.Tx, b *batch, pad int) error {
	savepoint, err := tx.Begin(ctx)
	if err != nil {
		return err
	}
	return errors.Join(send(ctx, savepoint, b, pad), savepoint.Rollback(ctx))
}

// sendUntilCommitted returns the number of the last message.
func (r *run) sendUntilCommitted(ctx context.Context, topic, size, pad int) (last number, err error) {
	err = retry(ctx, func() error {
		return r.transact(ctx, func(tx pgx.Tx, t *transaction) (int, error) {
			b := r.ledger.add(t, topic, size)
			last = b.end - 1
			return size, send(ctx, tx, b, pad)
		})
	})
	return last, err
}

// revokeHalfway takes the right away from the clients that are to lose it.
func (r *run) revokeHalfway(ctx context.Context) error {
	if err := r.awaitShare(ctx, 0.5); err != nil {
		return err
	}
	err := retry(ctx, func() error {
		_, err := r.pool.Exec(ctx, `with gone as (delete from members where subject = $1 returning topic)
			select realtime.revoke(topic, $1) from gone`, string(revoked))
		return err
	})
	if err != nil {
		return fmt.Errorf("revoke: %w", err)
	}
	after := r.ledger.now()
	for _, c := range r.clients {
		if c.membership == revoked {
			c.forbidFrom(after)
		}
	}
	return nil
}
