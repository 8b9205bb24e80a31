package cluster

import (
	"hash/crc32"

	"github.com/google/uuid"

	"pgcast/bridge"
)

type kind uint8

const (
	kindBroadcast kind = iota
	kindPresence
	kindHeartbeat
	kindGoodbye
	// These begin with the number of the request.
	kindSync
	kindSynced
	kindRepair // then the serial after which broadcasts were missed
	kindRepairing
	kindRepaired // then a topicSet
)

// address is where a record goes: to a topic's subscribers, or to one node. The zero value means every node.
type address struct {
	topic bridge.Topic
	node  uuid.UUID
}

type record struct {
	kind kind
	to   address
	body []byte
}

func control(kind kind, to uuid.UUID, numbers ...uint64) record {
	var body Fields
	for _, n := range numbers {
		body = body.Number(n)
	}
	return record{kind: kind, to: address{node: to}, body: body}
}

func (r *record) hasTopic() bool { return r.kind <= kindPresence }

func (r *record) size() int { return len(r.body) + len(r.to.topic.Name) + 100 }

func (r *record) appendTo(f Fields) Fields {
	if f = f.Number(uint64(r.kind)); r.hasTopic() {
		return f.Text(r.to.topic.Name).Flag(r.to.topic.Private).Bytes(r.body)
	}
	return f.Bytes(r.to.node[:]).Bytes(r.body)
}

func (s *Scanner) record() (r record) {
	if r.kind = kind(s.Number()); r.hasTopic() {
		r.to.topic = bridge.Topic{Name: s.Text(), Private: s.Flag()}
	} else {
		r.to.node = s.node()
	}
	r.body = s.Bytes()
	return r
}

// header places a packet in its sender's stream.
type header struct {
	sender uuid.UUID
	serial uint64
	// forAll is true if this packet goes to every node. lastForAll is the serial of the previous
	// such packet: a node that did not get that one has found a gap.
	forAll     bool
	lastForAll uint64
	// These are the serials of the previous packets with a broadcast and with presence. They show whether a gap lost either.
	lastBroadcast, lastPresence uint64
}

func (h *header) appendTo(f Fields) Fields {
	return f.Bytes(h.sender[:]).Number(h.serial).Flag(h.forAll).Number(h.lastForAll).Number(h.lastBroadcast).Number(h.lastPresence)
}

func (s *Scanner) header() header {
	return header{s.node(), s.Number(), s.Flag(), s.Number(), s.Number(), s.Number()}
}

// packet is a header and records, encrypted.
type packet struct {
	route  string
	serial uint64
	sealed []byte
	// asks is true if an answer is to come.
	asks bool
}

// topicSet holds topics by their hashes, so its size is fixed and it may hold more than were added.
type topicSet [topicBuckets / 8]byte

const topicBuckets = 1 << 14

func bucketOf(topic bridge.Topic) uint32 {
	return crc32.ChecksumIEEE(Fields(topic.Name).Flag(topic.Private)) % topicBuckets
}

func (s *topicSet) add(bucket uint32)      { s[bucket/8] |= 1 << (bucket % 8) }
func (s *topicSet) has(bucket uint32) bool { return s[bucket/8]&(1<<(bucket%8)) != 0 }
