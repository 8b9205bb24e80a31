package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

func neighbourScenarios() []scenario {
	return []scenario{neighbour("neighbour", 700_000), neighbour("neighbour-2m", 2_000_000)}
}

// neighbour measures a chat's worst delay while another topic's subscriber gets one huge transaction, from its first row to its last delivery.
func neighbour(name string, messages int) scenario {
	const allowedMillis = 250
	run := func(ctx context.Context, t *trial) (figures, error) {
		s, chat, err := t.subscribe(ctx, serverOptions{}, 10, []string{"chat"}, paceTimed)
		if err != nil {
			return nil, err
		}
		l := newLedger([]string{"bulk"})
		bulk, err := t.join(ctx, s, l, l.members(1), paceRelaxed)
		if err != nil {
			return nil, err
		}
		writers, err := t.writers(ctx, 1, s.sendSQL)
		if err != nil {
			return nil, err
		}

		chatting, stopChatting := context.WithCancel(ctx)
		var chatter errgroup.Group
		chatter.Go(func() error {
			for sleep(chatting, 10*time.Millisecond) == nil {
				if err := writers[0](ctx, chat.ledger.next(1)); err != nil {
					return err
				}
			}
			return nil
		})
		err = t.measure(ctx, func() error {
			commit, err := sendUncommitted(ctx, t, s, l, messages)
			if err != nil {
				return err
			}
			return errors.Join(commit(), bulk.awaitBacklog(ctx, 0))
		})
		stopChatting()
		if err := errors.Join(err, chatter.Wait(), chat.finish(ctx), bulk.finish(ctx)); err != nil {
			return nil, err
		}
		sorted, err := chat.latencies(0)
		if err != nil {
			return nil, err
		}
		return figures{name: milliseconds(sorted[len(sorted)-1])}, nil
	}
	return scenario{
		load:      fmt.Sprintf("the worst delay in a chat of 100 messages/s, while another topic gets %s in one transaction", number(float64(messages))),
		subject:   contender{"pgcast", pgcastProgram, run},
		baseline:  contender{label: "allowed"},
		published: figures{name: allowedMillis},
		rows:      []row{{name, "ms", atMost(1)}},
	}
}

// sendUncommitted sends a ledger's next messages in a transaction that it leaves open.
func sendUncommitted(ctx context.Context, t *trial, s server, l *ledger, messages int) (commit func() error, err error) {
	const batch = 10_000
	conn, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Exec(ctx, "begin"); err != nil {
		return nil, err
	}
	send := statementSender(conn, "", batchSQL(s.sendSQL))
	for range messages / batch {
		if err := send(ctx, l.next(batch)); err != nil {
			return nil, err
		}
	}
	return func() error {
		_, err := conn.Exec(ctx, "commit")
		return err
	}, nil
}
