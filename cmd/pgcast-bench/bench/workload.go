package bench

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

const plainSockets, plainTopics = 1000, 100

// A workload is a way to use pgcast. The zero value is the plain case: realtime.send
// of 200 bytes, to public topics, with a Phoenix 2.0.0 socket for each subscriber.
type workload struct {
	in   sendMethod
	out  func(*pgcastServer) protocol
	size int // of a payload

	sockets, topics int
	joins           int // topics on each socket
	// A skew gives the topic of rank n a share of about 1/n.
	skewedMessages, skewedSockets bool
	// echoAndRoom puts each socket on a topic of its own and in a room, in place of the above.
	echoAndRoom bool

	private  bool // under a membership policy
	channels int  // of which one opens the topics
	cursors  bool
	presence bool
	tls      bool
}

// A stage is a node that is set up for a workload, with the members that will join it.
type stage struct {
	workload
	trial    *trial
	server   *pgcastServer
	protocol protocol
	members  []member
}

func (w workload) start(ctx context.Context, t *trial) (_ *stage, err error) {
	w.size, w.joins = cmp.Or(w.size, payloadSize), cmp.Or(w.joins, 1)
	w.sockets, w.topics = cmp.Or(w.sockets, plainSockets), cmp.Or(w.topics, plainTopics)
	if w.in.open == nil {
		w.in = bySend
	}
	var env []string
	if w.tls {
		if env, err = t.useTLS(); err != nil {
			return nil, err
		}
	}
	s := &stage{workload: w, trial: t, members: w.members()}
	if s.server, err = startPgcast(ctx, t, env...); err != nil {
		return nil, err
	}
	if s.protocol = s.server; w.out != nil {
		s.protocol = w.out(s.server)
	}
	switch {
	case w.private:
		err = s.server.admit(ctx, t, s.members)
	case w.channels > 0:
		err = channelSetup{access: "subscribe", channels: w.channels}.open(ctx, t, s.server, s.members)
	}
	return s, err
}

func (w workload) members() []member {
	topics, members := topicNames(w.topics), make([]member, w.sockets)
	if w.skewedSockets {
		topics = skewed(topics, w.sockets)
	}
	stride := len(topics) / w.joins
	for i := range members {
		m := member{topic: topics[i%stride], presence: w.presence}
		for join := 1; join < w.joins; join++ {
			m.moreTopics = append(m.moreTopics, topics[i%stride+join*stride])
		}
		if w.echoAndRoom {
			const roomSize = 6
			m.topic, m.moreTopics = fmt.Sprint("echo", i), []string{fmt.Sprint("room", i%(w.sockets/roomSize))}
		}
		if w.cursors {
			m.resumeAfter = "null"
		}
		members[i] = m
	}
	return members
}

// skewed draws n topics by Zipf's law, the same ones every time.
func skewed(topics []string, n int) []string {
	random, drawn := rand.New(rand.NewPCG(1, 1)), make([]string, n)
	for i := range drawn {
		drawn[i] = topics[int(math.Pow(float64(len(topics)+1), random.Float64()))-1]
	}
	return drawn
}

// sendingOrder is the topics of one round of messages.
func (s *stage) sendingOrder() (topics []string) {
	switch {
	case s.skewedMessages:
		return skewed(topicNames(s.topics), 100*s.topics)
	case s.echoAndRoom:
		for round := range 2 {
			for i, m := range s.members {
				topics = append(topics, m.topics()[(round+i)%2])
			}
		}
		return topics
	}
	return topicNames(s.topics)
}

// join connects the members, and returns them with n senders.
func (s *stage) join(ctx context.Context, pace pace, n int) (*fleet, []sender, error) {
	l := newLedger(s.sendingOrder())
	l.payload = realisticPayload(s.size)
	f, err := s.trial.join(ctx, s.protocol, l, s.members, pace)
	if err != nil {
		return nil, nil, err
	}
	senders, err := s.in.open(ctx, s, f, n)
	return f, senders, err
}

// A sendMethod is a way to send messages to pgcast, such as SQL or REST.
type sendMethod struct {
	senders int
	batch   int // the most messages in one send
	open    func(ctx context.Context, s *stage, f *fleet, senders int) ([]sender, error)
}

var (
	bySend = bySQL("", func(s *stage) string { return "select " + realtimeSend("topic", "payload::jsonb", s.private) })

	byPublish = bySQL("", func(*stage) string { return "select " + publishSQL("topic", "payload::jsonb") })

	bySendBinary = bySQL("", func(*stage) string {
		return "select realtime.send_binary(convert_to(payload, 'UTF8'), 'e', topic, false)"
	})

	byTrigger = bySQL(`
		create table posts (id bigint generated always as identity primary key, topic text, body jsonb);
		create function announce() returns trigger language plpgsql security definer as $$ begin
			perform realtime.broadcast_changes(new.topic, tg_op, tg_op, tg_table_name, tg_table_schema, new, old);
			return null;
		end $$;
		create trigger announce after insert on posts for each row execute function announce()`,
		func(*stage) string { return "insert into posts (topic, body) select topic, payload::jsonb" })

	byREST = oneByOne(restSenders, func(s *stage, f *fleet) sender { return overHTTP(s.trial, s.server, f) })

	byClients = oneByOne(1, func(s *stage, f *fleet) sender { return f.inTurn(s.server.publishFrame) })

	byPresence = oneByOne(1, func(_ *stage, f *fleet) sender {
		return f.inTurn(func(topic string, payload []byte) []byte {
			return clientFrame(opText, fmt.Appendf(nil,
				`["1","2","realtime:%s","presence",{"type":"presence","event":"track","payload":%s}]`, topic, payload))
		})
	})
)

// bySQL runs setup once, and then a statement that lacks only the FROM with its columns topic and payload.
func bySQL(setup string, statement func(*stage) string) sendMethod {
	return sendMethod{senders: 4, batch: 100, open: func(ctx context.Context, s *stage, _ *fleet, senders int) ([]sender, error) {
		if err := s.trial.exec(ctx, setup); err != nil {
			return nil, err
		}
		return s.trial.statementWriters(ctx, senders,
			statement(s)+" from (select $1::text, $2::text) as m (topic, payload)",
			statement(s)+" from unnest($1::text[], $2::text[]) as m (topic, payload)")
	}}
}

func oneByOne(senders int, newSender func(*stage, *fleet) sender) sendMethod {
	return sendMethod{senders: senders, batch: 1, open: func(_ context.Context, s *stage, f *fleet, senders int) ([]sender, error) {
		return slices.Repeat([]sender{newSender(s, f)}, senders), nil
	}}
}
