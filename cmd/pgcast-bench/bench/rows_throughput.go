package bench

import (
	"context"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5"
)

var singleCommits = flood{sockets: 1000, topics: 1000, senders: 32, batch: 1, backlog: 10_000}

func commits() scenario {
	return againstCentrifugo(singleCommits.String(), singleCommits.deliveryRate("commits"),
		row{"commits", "commits/s", atLeast(5)})
}

func slowDisk() scenario {
	run := func(ctx context.Context, t *trial) (figures, error) {
		err := t.exec(ctx, fmt.Sprintf("alter database %s set commit_delay = 1000; alter database %[1]s set commit_siblings = 0", trialDatabase))
		if err != nil {
			return nil, err
		}
		return singleCommits.deliveryRate("slow-disk")(ctx, t)
	}
	return againstCentrifugo("as commits, with 1 ms added to every WAL flush", run,
		row{"slow-disk", "commits/s", atLeast(10)})
}

func bulk() scenario {
	load := flood{sockets: 1000, topics: 1000, senders: 1, batch: 1000, backlog: 20_000}
	return againstCentrifugo(load.String(), load.deliveryRate("bulk"), row{"bulk", "messages/s", atLeast(3)})
}

// The backlog is part of the load in rooms: the deeper it is, the more messages
// either server can put in one write.
func rooms() scenario {
	load := flood{sockets: 10_000, topics: 100, senders: 8, batch: 10, backlog: 5000}
	run := func(ctx context.Context, t *trial) (figures, error) {
		result, err := load.throughDatabase(ctx, t, serverOptions{shards: 8})
		return figures{"rooms": result.perSecond}, err
	}
	return againstCentrifugo(load.String(), run, row{"rooms", "deliveries/s", atLeast(4)})
}

func hotTopic() scenario {
	load := flood{sockets: 1000, topics: 1, senders: 4, batch: 10, backlog: 1000}
	return againstCentrifugo(load.String(), load.deliveryRate("hot-topic"), row{"hot-topic", "deliveries/s", atLeast(7)})
}

func (load flood) String() string {
	return fmt.Sprintf("writers %d, messages per commit %d, sockets %d, topics %d, backlog up to %d messages",
		load.senders, load.batch, load.sockets, load.topics, load.backlog)
}

func (load flood) deliveryRate(rowName string) func(context.Context, *trial) (figures, error) {
	return func(ctx context.Context, t *trial) (figures, error) {
		result, err := load.throughDatabase(ctx, t, serverOptions{})
		return figures{rowName: result.perSecond}, err
	}
}

func (load flood) throughDatabase(ctx context.Context, t *trial, options serverOptions) (throughput, error) {
	topics, err := inShardOrder(ctx, t, topicNames(load.topics), options.shards)
	if err != nil {
		return throughput{}, err
	}
	s, f, err := t.subscribe(ctx, options, load.sockets, topics, paceRelaxed)
	if err != nil {
		return throughput{}, err
	}
	writers, err := t.writers(ctx, load.senders, s.sendSQL)
	if err != nil {
		return throughput{}, err
	}
	if len(writers) == 1 {
		writers = preparingAhead(writers[0])
	}
	return load.run(ctx, t, f, writers)
}

// preparingAhead has two senders take turns on one connection, so that the
// database does not wait while the next batch is made.
func preparingAhead(send sender) []sender {
	var turn sync.Mutex
	inTurn := func(ctx context.Context, messages []outgoing) error {
		turn.Lock()
		defer turn.Unlock()
		return send(ctx, messages)
	}
	return []sender{inTurn, inTurn}
}

// inShardOrder sorts topics by Centrifugo's shard. Its writers lock a shard
// per message, so commits that met shards in different orders would deadlock.
func inShardOrder(ctx context.Context, t *trial, topics []string, shards int) ([]string, error) {
	conn, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	rows, _ := conn.Query(ctx, "select topic from unnest($1::text[]) as topic order by abs(hashtext(topic)::bigint) % $2, topic",
		topics, max(1, shards))
	return pgx.CollectRows(rows, pgx.RowTo[string])
}
