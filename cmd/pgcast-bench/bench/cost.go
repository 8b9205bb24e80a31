package bench

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"
)

const costUnit = "µs/delivery"

var costDetails = []detail{{"Rate", "deliveries/s"}, {"Server", "µs"}, {"Postgres", "µs"}, {"Load", "µs"}}

// A cost is the CPU time that deliveries took, which a busy machine disturbs less than their rate.
type cost struct {
	deliveries, perSecond float64
	used                  usage
}

// report adds the CPU time of pgcast and Postgres for a delivery to result, with the details.
func (c cost) report(result figures, rowName string) figures {
	each := 1e6 / c.deliveries
	result[rowName] = (c.used.server + c.used.postgres) * each
	for i, value := range []float64{c.perSecond, c.used.server * each, c.used.postgres * each, c.used.load * each} {
		result[costDetails[i].of(row{name: rowName}).name] = value
	}
	return result
}

// A measurement finds the cost of one use of a stage.
type measurement func(context.Context, *stage) (cost, error)

// contender reports the one cost under each of the names.
func (w workload) contender(label string, measure measurement, rowNames ...string) contender {
	return contender{label, pgcastProgram, func(ctx context.Context, t *trial) (figures, error) {
		s, err := w.start(ctx, t)
		if err != nil {
			return nil, err
		}
		c, err := measure(ctx, s)
		result := figures{}
		for _, name := range rowNames {
			c.report(result, name)
		}
		return result, err
	}}
}

// liveCost floods the members. Large payloads and audiences get smaller batches and backlogs.
func liveCost(ctx context.Context, s *stage) (cost, error) {
	const batchBytes, backlogBytes, backlogMessages = 1_000_000, 50_000_000, 5000
	f, senders, err := s.join(ctx, paceRelaxed, s.in.senders)
	if err != nil {
		return cost{}, err
	}
	load := flood{batch: min(s.in.batch, max(1, batchBytes/s.size)), backlog: min(backlogMessages, backlogBytes/int(float64(s.size)*f.audience()))}
	result, err := load.run(ctx, s.trial, f, senders)
	return cost{result.deliveries, result.perSecond, s.trial.outcome.usage}, err
}

// pastMessages is how many a late joiner gets.
const pastMessages = 100

func replayCost(ctx context.Context, s *stage) (cost, error) {
	f, err := s.sendPast(ctx)
	if err != nil {
		return cost{}, err
	}
	return s.joinLate(ctx, f.ledger, func(m *member) { m.resumeAfter, m.replay = "", pastMessages })
}

func resumeCost(ctx context.Context, s *stage) (cost, error) {
	conn, err := s.trial.connect(ctx)
	if err != nil {
		return cost{}, err
	}
	var cursors map[string]string
	err = conn.QueryRow(ctx, "select jsonb_object_agg(topic, realtime.cursor(topic)) from unnest($1::text[]) topic", topicNames(s.topics)).Scan(&cursors)
	if err != nil {
		return cost{}, err
	}
	f, err := s.sendPast(ctx)
	if err != nil {
		return cost{}, err
	}
	return s.joinLate(ctx, f.ledger, func(m *member) { m.resumeAfter = strconv.Quote(cursors[m.topic]) })
}

// sendPast returns the fleet that got the messages live, so that none can reach a later one that way.
func (s *stage) sendPast(ctx context.Context) (*fleet, error) {
	f, senders, err := s.join(ctx, paceRelaxed, 1)
	if err != nil {
		return nil, err
	}
	if err := senders[0](ctx, f.ledger.next(pastMessages*s.topics)); err != nil {
		return nil, err
	}
	return f, f.finish(ctx)
}

// presenceListCost has every member track a state, and then others join to get the list.
func presenceListCost(ctx context.Context, s *stage) (cost, error) {
	f, senders, err := s.join(ctx, paceRelaxed, 1)
	if err != nil {
		return cost{}, err
	}
	for range s.members {
		if err := senders[0](ctx, f.ledger.next(1)); err != nil {
			return cost{}, err
		}
	}
	if err := f.awaitBacklog(ctx, 0); err != nil {
		return cost{}, err
	}
	c, err := s.joinLate(ctx, f.ledger, func(*member) {})
	return c, errors.Join(err, f.finish(ctx))
}

// joinLate has the members connect, get all that is in the ledger and leave, again and again.
func (s *stage) joinLate(ctx context.Context, l *ledger, ask func(*member)) (cost, error) {
	t, members := s.trial, slices.Clone(s.members)
	for i := range members {
		ask(&members[i])
	}
	var deliveries int64
	var took time.Duration
	repeatFor := func(duration time.Duration) error {
		deliveries, took = 0, 0
		for end := now() + duration; now() < end; {
			f, err := t.join(ctx, s.protocol, l, members, paceRelaxed)
			if err != nil {
				return err
			}
			if err := f.finish(ctx); err != nil {
				return err
			}
			deliveries, took = deliveries+f.delivered.Load(), took+f.lastArrivedAt()-f.startedAt
		}
		return nil
	}
	if err := repeatFor(t.cfg.WarmUp); err != nil {
		return cost{}, err
	}
	err := t.measure(ctx, func() error { return repeatFor(t.cfg.Duration) })
	return cost{float64(deliveries), float64(deliveries) / took.Seconds(), t.outcome.usage}, err
}
