package bench

import (
	"context"
	"fmt"
	"time"
)

func writerCost() scenario {
	send := func(ctx context.Context, t *trial) (figures, error) {
		if err := migratePgcast(ctx, t); err != nil {
			return nil, err
		}
		return commitRate(ctx, t, "realtime.messages", "select "+realtimeSend("$1::text", "$2::jsonb", false))
	}
	insert := func(ctx context.Context, t *trial) (figures, error) {
		err := t.exec(ctx, "create table bare (id bigint generated always as identity primary key, topic text, payload jsonb)")
		if err != nil {
			return nil, err
		}
		return commitRate(ctx, t, "bare", "insert into bare (topic, payload) values ($1::text, $2::jsonb)")
	}
	return scenario{
		load:     fmt.Sprintf("%d writers, 1 per commit, no reader; the baseline's table has only a primary key", singleCommits.senders),
		subject:  contender{"pgcast", pgcastProgram, send},
		baseline: contender{"bare INSERT", pgcastProgram, insert},
		rows:     []row{{"writer-cost", "commits/s", atLeast(0.7)}},
	}
}

// commitRate runs statement as fast as it commits, and checks that table got a row each time.
func commitRate(ctx context.Context, t *trial, table, statement string) (figures, error) {
	writers, err := t.statementWriters(ctx, singleCommits.senders, statement, "")
	if err != nil {
		return nil, err
	}
	l := newLedger(topicNames(singleCommits.topics))
	var began, ended time.Duration
	var warmUpCommits int
	err = t.drive(ctx, writers,
		t.forDuration(func(context.Context) ([]outgoing, error) { return l.next(1), nil }),
		func() { began, warmUpCommits = now(), l.sent() },
		func() error { ended = now(); return nil })
	if err != nil {
		return nil, err
	}

	conn, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	var stored int
	if err := conn.QueryRow(ctx, "select count(*) from "+table).Scan(&stored); err != nil {
		return nil, err
	}
	if stored != l.sent() {
		return nil, fmt.Errorf("%s holds %d rows after %d commits", table, stored, l.sent())
	}
	return figures{"writer-cost": float64(stored-warmUpCommits) / (ended - began).Seconds()}, nil
}
