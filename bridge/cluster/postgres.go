package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"pgcast/internal/database"
	"pgcast/internal/wait"
)

const (
	// queryTimeout also ends the wait on a connection that the network dropped without closing it.
	queryTimeout = 3 * time.Second
	// queryPause bounds how often a node writes, and reads, however busy the bus is.
	queryPause = 4 * time.Millisecond
	// Polls grow rarer as the bus stays quiet.
	maxPollPause   = 25 * time.Millisecond
	expiryInterval = 5 * time.Second
)

// table is the bus in realtime.bus. It holds no session state, so any pooler will do.
type table struct {
	pool *database.Pool
	node uuid.UUID
	// asked tells receive that a request was sent, so that it polls for the answer.
	asked wait.Wakeup
}

func (*table) name() string                { return "postgres" }
func (*table) routed() bool                { return false }
func (*table) batchPause() time.Duration   { return queryPause }
func (*table) listen(string) (stop func()) { return func() {} }

func (t *table) send(ctx context.Context, packets []packet) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	serials, sealed := make([]uint64, len(packets)), make([][]byte, len(packets))
	for i, p := range packets {
		serials[i], sealed[i] = p.serial, p.sealed
	}
	if _, err := t.pool.Exec(ctx, "select realtime._bus_write($1, $2, $3)", t.node, serials, sealed); err != nil {
		return fmt.Errorf("write to realtime.bus: %w", err)
	}
	if slices.ContainsFunc(packets, func(p packet) bool { return p.asks }) {
		t.asked.Notify()
	}
	return nil
}

func (t *table) receive(ctx context.Context, l *link) {
	positions := map[uuid.UUID]int64{}
	var busyAt, expiredAt time.Time
	trouble := wait.Trouble{Log: l.log, Message: "cannot read what the other nodes send; retrying"}
	for ctx.Err() == nil {
		senders := l.senders()
		pause := heartbeatInterval
		if len(senders) > 0 {
			rows, err := t.read(ctx, senders, positions)
			maps.DeleteFunc(positions, func(sender uuid.UUID, _ int64) bool { return !slices.Contains(senders, sender) })
			for _, row := range rows {
				if positions[row.Sender] = row.Serial; row.Packet != nil && l.accept(row.Packet) {
					busyAt = time.Now()
				}
			}
			if err == nil && time.Since(expiredAt) > expiryInterval {
				expiredAt, err = time.Now(), t.expire(ctx)
			}
			if err != nil {
				l.receiveFailed()
			}
			trouble.Check(ctx, err)
			wait.Sleep(ctx, queryPause)
			pause = min(time.Since(busyAt)/8, maxPollPause-queryPause)
		}
		select {
		case <-t.asked:
			busyAt = time.Now()
		case <-time.After(pause):
		case <-l.peerFound:
		case <-ctx.Done():
		}
	}
}

type tableRow struct {
	Sender uuid.UUID
	Serial int64
	Packet []byte
}

// read returns each sender's packets after its position. A sender with no position yet is read from the end of its stream.
func (t *table) read(ctx context.Context, senders []uuid.UUID, positions map[uuid.UUID]int64) ([]tableRow, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	after := slices.Repeat([]int64{-1}, len(senders))
	for i, sender := range senders {
		if position, known := positions[sender]; known {
			after[i] = position
		}
	}
	return database.Collect[tableRow](ctx, t.pool, "select * from realtime._bus_read($1, $2)", senders, after)
}

func (t *table) expire(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	_, err := t.pool.Exec(ctx, "select realtime._bus_expire()")
	return err
}
