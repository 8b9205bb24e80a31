package bench

import (
	"context"
	"fmt"
	"strconv"
)

const manyChannels = 10_000

// A channelSetup is pgcast with one channel that opens the benchmark's topics, among others that match none.
type channelSetup struct {
	access   string
	channels int
	socketIO bool
}

// start returns the server, the protocol to speak to it, and members with a token each.
func (c channelSetup) start(ctx context.Context, t *trial, members []member) (*pgcastServer, protocol, error) {
	s, err := startPgcast(ctx, t)
	if err != nil {
		return nil, nil, err
	}
	err = c.open(ctx, t, s, members)
	if c.socketIO {
		return s, socketIO{s.addr}, err
	}
	return s, s, err
}

// open makes the channels and gives each member a token.
func (c channelSetup) open(ctx context.Context, t *trial, s *pgcastServer, members []member) (err error) {
	for i := range members {
		if members[i].token, err = s.token(strconv.Itoa(i)); err != nil {
			return err
		}
	}
	return t.exec(ctx, `insert into realtime.channels (pattern, access)
		select case n when 1 then 't%' else 't' || n || ':%' end, $1 from generate_series(1, $2::integer) n`, c.access, c.channels)
}

func (c channelSetup) subscribe(ctx context.Context, t *trial, load flood) (server, *fleet, error) {
	l := newLedger(topicNames(load.topics))
	members := l.members(load.sockets)
	s, p, err := c.start(ctx, t, members)
	if err != nil {
		return nil, nil, err
	}
	f, err := t.join(ctx, p, l, members, paceRelaxed)
	return s, f, err
}

func publishSQL(topic, payload string) string {
	return fmt.Sprintf("realtime.publish(%s, 'e', %s)", topic, payload)
}

// publishRate measures deliveries of what writers publish.
func (c channelSetup) publishRate(rowName, label string, load flood) contender {
	return contender{label, pgcastProgram, func(ctx context.Context, t *trial) (figures, error) {
		_, f, err := c.subscribe(ctx, t, load)
		if err != nil {
			return nil, err
		}
		writers, err := t.writers(ctx, load.senders, publishSQL)
		if err != nil {
			return nil, err
		}
		result, err := load.run(ctx, t, f, writers)
		return figures{rowName: result.perSecond}, err
	}}
}

func (c channelSetup) joinRate(rowName, label string) contender {
	return contender{label, pgcastProgram, func(ctx context.Context, t *trial) (figures, error) {
		l := newLedger(topicNames(joinTopics))
		members := l.members(joinSockets)
		_, p, err := c.start(ctx, t, members)
		if err != nil {
			return nil, err
		}
		return measureJoins(ctx, t, rowName, p, l, members, publishSQL)
	}}
}

// Centrifugo's PostgreSQL broker takes a client's message through a table too.
func storedBroadcasts() scenario {
	const name = "stored-broadcasts"
	load := flood{sockets: 1000, topics: 1000, senders: 1, batch: 1, backlog: 2000}
	measure := func(ctx context.Context, t *trial) (figures, error) {
		var s server
		var f *fleet
		var err error
		if t.program.path(t.cfg) == t.cfg.Pgcast {
			s, f, err = channelSetup{access: "publish", channels: 1}.subscribe(ctx, t, load)
		} else {
			s, f, err = t.subscribe(ctx, serverOptions{shards: 8}, load.sockets, topicNames(load.topics), paceRelaxed)
		}
		if err != nil {
			return nil, err
		}
		result, err := load.run(ctx, t, f, []sender{socketsInTurn(t, s, f)})
		return figures{name: result.perSecond}, err
	}
	return againstCentrifugo(
		fmt.Sprintf("every socket sends in turn and each message is stored, %d sockets on %d topics, backlog up to %d messages",
			load.sockets, load.topics, load.backlog),
		measure, row{name, "messages/s", atLeast(3)})
}

// Socket.IO's frames are half as large again, for the meta that its SDK expects.
func socketIOFanOut() scenario {
	const name = "socketio"
	load := flood{sockets: 1000, topics: 1, senders: 4, batch: 10, backlog: 1000}
	return scenario{
		load:     load.String() + ", on a channel",
		subject:  channelSetup{access: "subscribe", channels: 1, socketIO: true}.publishRate(name, "Socket.IO", load),
		baseline: channelSetup{access: "subscribe", channels: 1}.publishRate(name, "Phoenix", load),
		rows:     []row{{name, "deliveries/s", atLeast(2.0 / 3)}},
	}
}

func channelJoins() scenario {
	return againstOneChannel(joinLoad+", a token each, on an open channel", row{"channel-joins", "joins/s", atLeast(1 / 1.2)}, channelSetup.joinRate)
}

func channelSends() scenario {
	load := flood{sockets: 1000, topics: 1000, senders: 1, batch: 1000, backlog: 20_000}
	return againstOneChannel(load.String()+", with realtime.publish", row{"channel-sends", "messages/s", atLeast(1 / 1.2)},
		func(c channelSetup, rowName, label string) contender { return c.publishRate(rowName, label, load) })
}

func againstOneChannel(load string, r row, side func(c channelSetup, rowName, label string) contender) scenario {
	return scenario{
		load:     load,
		subject:  side(channelSetup{access: "subscribe", channels: manyChannels}, r.name, fmt.Sprintf("%d channels", manyChannels)),
		baseline: side(channelSetup{access: "subscribe", channels: 1}, r.name, "one channel"),
		rows:     []row{r},
	}
}
