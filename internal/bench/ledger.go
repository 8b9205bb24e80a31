package bench

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strings"
	"sync"
	"time"
)

// A payload is {"m":"~~<serial><send time>xxx…"}, with both numbers in hex at
// fixed places, so that a reader finds them without parsing JSON.
const (
	payloadSize  = 200
	payloadStart = `{"m":"` + marker
	marker       = "~~"
	serialDigits = 8
	timeDigits   = 16
	stampSize    = serialDigits + timeDigits
)

var payloadEnd = strings.Repeat("x", payloadSize-len(payloadStart)-stampSize-2) + `"}`

// A stamp is the serial and send time inside a payload.
type stamp []byte

// findStamp returns nil if message holds no benchmark payload.
func findStamp(message []byte) stamp {
	for {
		at := bytes.IndexByte(message, marker[0])
		if at < 0 || len(message)-at < len(marker)+stampSize {
			return nil
		}
		if message[at+1] == marker[1] {
			return message[at+len(marker):][:stampSize]
		}
		message = message[at+1:]
	}
}

func (s stamp) sentAt() (time.Duration, error) {
	var raw [timeDigits / 2]byte
	_, err := hex.Decode(raw[:], s[serialDigits:])
	return time.Duration(binary.BigEndian.Uint64(raw[:])), err
}

// A tally identifies a set of messages in any order. The sum of hashes tells
// a loss that a duplicate would hide from the count.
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

// A letter is a message ready to send.
type letter struct {
	serial  int
	topic   string
	payload []byte
}

// A ledger writes messages for its topics in turn, and remembers what each
// topic's sockets must receive.
type ledger struct {
	topics []string

	mu      sync.Mutex
	serial  int
	tallies map[string]tally
}

func newLedger(topics []string) *ledger {
	return &ledger{topics: topics, tallies: map[string]tally{}}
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
func (l *ledger) next(n int) []letter {
	l.mu.Lock()
	defer l.mu.Unlock()
	letters, sentAt := make([]letter, n), int64(now())
	for i := range letters {
		topic := l.topics[l.serial%len(l.topics)]
		payload := fmt.Appendf(make([]byte, 0, payloadSize), "%s%08x%016x%s", payloadStart, l.serial, sentAt, payloadEnd)
		letters[i] = letter{l.serial, topic, payload}
		sent := l.tallies[topic]
		sent.add(findStamp(payload))
		l.tallies[topic] = sent
		l.serial++
	}
	return letters
}

// sent is the number of messages written so far.
func (l *ledger) sent() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.serial
}

func (l *ledger) check(topic string, received tally) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch sent := l.tallies[topic]; {
	case received.count != sent.count:
		return fmt.Errorf("a socket on %s received %d messages of %d sent", topic, received.count, sent.count)
	case received.sum != sent.sum:
		return fmt.Errorf("a socket on %s received %d messages, but not the ones sent", topic, received.count)
	}
	return nil
}
