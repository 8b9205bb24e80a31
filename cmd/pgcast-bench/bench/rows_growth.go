package bench

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
)

func growthScenarios() []scenario {
	live := func(rowName string, with func(n int) workload) func(string, int) contender {
		return func(label string, n int) contender { return with(n).contender(label, liveCost, rowName) }
	}
	return []scenario{
		tenfold(500_000, "stored rows", "the plain case on private topics, then resume and replay as in the wide rows", withStoredRows,
			flat("growth-live", costUnit), flat("growth-resume", costUnit), flat("growth-replay", costUnit)),
		tenfold(10_000, "topics", fmt.Sprintf("a subscriber each, on %d sockets", plainSockets),
			live("growth-topics", func(n int) workload { return workload{topics: n, joins: n / plainSockets} }),
			flat("growth-topics", costUnit)),
		tenfold(1000, "channels", "the plain case with `publish`",
			live("growth-channels", func(n int) workload { return workload{in: byPublish, channels: n} }),
			flat("growth-channels", costUnit)),
		tenfold(100_000, "messages", "all in one transaction, to the sockets of the plain case", inOneTransaction,
			flat("growth-transaction", costUnit), flat("growth-memory", "MiB at the peak")),
	}
}

func flat(name, unit string) row { return row{name, unit, atMost(1.2)} }

// tenfold compares ten times as many of something with few.
func tenfold(few int, what, load string, side func(label string, n int) contender, rows ...row) scenario {
	with := func(n int) contender { return side(number(float64(n))+" "+what, n) }
	subject := with(10 * few)
	return scenario{load: subject.label + ": " + load, subject: subject, baseline: with(few), rows: rows}
}

func withStoredRows(label string, rows int) contender {
	return contender{label, pgcastProgram, func(ctx context.Context, t *trial) (figures, error) {
		if err := storeRows(ctx, t, rows); err != nil {
			return nil, err
		}
		s, err := workload{private: true, cursors: true}.start(ctx, t)
		if err != nil {
			return nil, err
		}
		// The flood comes last, since it stores many more.
		result := figures{}
		for _, step := range []struct {
			rowName string
			measure measurement
		}{{"growth-replay", replayCost}, {"growth-resume", resumeCost}, {"growth-live", liveCost}} {
			c, err := step.measure(ctx, s)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", step.rowName, err)
			}
			c.report(result, step.rowName)
		}
		return result, nil
	}}
}

// storeRows stores old messages for the measured topics and for nine times as many others. It leaves
// autovacuum and the checkpointer nothing to do, as their work would count against the deliveries.
func storeRows(ctx context.Context, t *trial, rows int) error {
	const writers = 2
	if err := migratePgcast(ctx, t); err != nil {
		return err
	}
	var filling errgroup.Group
	for range writers {
		conn, err := t.connect(ctx)
		if err != nil {
			return err
		}
		filling.Go(func() error {
			_, err := conn.Exec(ctx, `insert into realtime.messages (topic, extension, event, payload, private, direct)
				select 't' || n % $1, 'broadcast', 'e', $2::jsonb, true, false from (select generate_series(1, $3::integer)) as s (n)`,
				10*plainTopics, realisticPayload(payloadSize).write(0, 0), rows/writers)
			return err
		})
	}
	if err := filling.Wait(); err != nil {
		return err
	}
	if err := t.exec(ctx, "vacuum (analyze) realtime.messages"); err != nil {
		return err
	}
	return t.exec(ctx, "checkpoint")
}

func inOneTransaction(label string, messages int) contender {
	return contender{label, pgcastProgram, func(ctx context.Context, t *trial) (figures, error) {
		s, err := workload{}.start(ctx, t)
		if err != nil {
			return nil, err
		}
		f, _, err := s.join(ctx, paceRelaxed, 0)
		if err != nil {
			return nil, err
		}
		commit, err := sendUncommitted(ctx, t, s.server, f.ledger, messages)
		if err != nil {
			return nil, err
		}
		err = t.measure(ctx, func() error {
			if err := commit(); err != nil {
				return err
			}
			return f.awaitBacklog(ctx, 0)
		})
		if err != nil {
			return nil, err
		}
		peak, err := t.peakResidentBytes()
		if err != nil {
			return nil, err
		}
		deliveries, used := float64(f.delivered.Load()), t.outcome.usage
		result := figures{"growth-memory": peak / (1 << 20)}
		return cost{deliveries, deliveries / used.wall, used}.report(result, "growth-transaction"), f.finish(ctx)
	}}
}
