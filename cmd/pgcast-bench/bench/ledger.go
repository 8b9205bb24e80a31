package bench

import (
	"encoding/binary"
	"fmt"
	"sync"
	"time"
)

// A tally identifies a set of messages in any order. The sum of hashes reveals
// a lost message even when a duplicate makes the count come out right.
type tally struct {
	count int
	sum   uint64
}

func (t *tally) add(s stamp) {
	hash := binary.LittleEndian.Uint64(s)
	for range 3 {
		hash = (hash ^ hash>>32) * 0x9e3779b97f4a7c15
	}
	t.count++
	t.sum += hash
}

func (t tally) plus(other tally) tally { return tally{t.count + other.count, t.sum + other.sum} }

// An outgoing is a message ready to send.
type outgoing struct {
	serial  int
	topic   string
	payload []byte
}

// A ledger writes messages for its topics in turn, and remembers what each
// topic's sockets must receive.
type ledger struct {
	topics  []string // one that is listed twice gets twice the messages
	payload payloadForm

	mu      sync.Mutex
	serial  int
	tallies map[string]tally
}

func newLedger(topics []string) *ledger {
	return &ledger{topics: topics, payload: paddedPayload, tallies: map[string]tally{}}
}

func topicNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("t%d", i)
	}
	return names
}

// members spreads sockets evenly over the topics.
func (l *ledger) members(sockets int) []member {
	members := make([]member, sockets)
	for i := range members {
		members[i].topic = l.topics[i%len(l.topics)]
	}
	return members
}

// next returns n messages, stamped as sent now.
func (l *ledger) next(n int) []outgoing { return l.nextAt(n, now()) }

func (l *ledger) nextAt(n int, sentAt time.Duration) []outgoing {
	l.mu.Lock()
	defer l.mu.Unlock()
	messages := make([]outgoing, n)
	for i := range messages {
		topic := l.topics[l.serial%len(l.topics)]
		payload := l.payload.write(l.serial, sentAt)
		messages[i] = outgoing{l.serial, topic, payload}
		sent := l.tallies[topic]
		sent.add(findStamp(payload))
		l.tallies[topic] = sent
		l.serial++
	}
	return messages
}

// sent is the number of messages written so far.
func (l *ledger) sent() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.serial
}

// check fails unless received is exactly what was sent on topics.
func (l *ledger) check(topics []string, received tally) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var sent tally
	for _, topic := range topics {
		sent = sent.plus(l.tallies[topic])
	}
	switch {
	case received.count != sent.count:
		return fmt.Errorf("a subscriber of %s received %d messages of %d sent", topics[0], received.count, sent.count)
	case received.sum != sent.sum:
		return fmt.Errorf("a subscriber of %s received %d messages, but not the ones sent", topics[0], received.count)
	}
	return nil
}
