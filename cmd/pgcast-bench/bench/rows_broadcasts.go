package bench

import (
	"context"
	"fmt"
	"slices"
)

const restSenders = 16

func clientBroadcasts() scenario {
	return broadcastScenario("client-broadcasts", "every socket sends in turn", 1, socketsInTurn)
}

func socketsInTurn(_ *trial, s server, f *fleet) sender {
	return f.inTurn(s.(broadcaster).publishFrame)
}

// inTurn keeps each socket far below any rate limit. Messages and members
// take their topics in the same order, so a sender is on its topic.
func (f *fleet) inTurn(frame func(topic string, payload []byte) []byte) sender {
	return func(_ context.Context, messages []outgoing) error {
		l, sockets := messages[0], f.reader.sockets
		return sockets[l.serial%len(sockets)].conn.write(frame(l.topic, l.payload))
	}
}

func restBroadcasts() scenario {
	who := fmt.Sprintf("%d HTTP clients, 1 per request", restSenders)
	return broadcastScenario("rest-broadcasts", who, restSenders, overHTTP)
}

func overHTTP(t *trial, s server, _ *fleet) sender {
	return func(ctx context.Context, messages []outgoing) error {
		_, err := t.request(ctx, s.(broadcaster).publishCall(messages[0].topic, messages[0].payload))
		return err
	}
}

// broadcastScenario measures messages that skip the database, in rooms of the
// same size and with the same backlog per room as the rooms row.
func broadcastScenario(rowName, who string, senders int, newSender func(*trial, server, *fleet) sender) scenario {
	load := flood{sockets: 1000, topics: 10, senders: senders, batch: 1, backlog: 500}
	run := func(ctx context.Context, t *trial) (figures, error) {
		s, f, err := t.subscribe(ctx, serverOptions{memoryBroker: true}, load.sockets, topicNames(load.topics), paceRelaxed)
		if err != nil {
			return nil, err
		}
		result, err := load.run(ctx, t, f, slices.Repeat([]sender{newSender(t, s, f)}, load.senders))
		return figures{rowName: result.perCPUSecond}, err
	}
	s := againstCentrifugo(
		fmt.Sprintf("%s, %d sockets on %d topics, backlog up to %d messages", who, load.sockets, load.topics, load.backlog),
		run, row{rowName, "deliveries/CPU-s", atLeast(2)})
	s.baseline.label = "Centrifugo in memory"
	return s
}
