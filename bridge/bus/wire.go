package bus

import (
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"

	"github.com/google/uuid"
	"golang.org/x/crypto/chacha20poly1305"
)

// Fields is a run of encoded numbers and byte strings.
type Fields []byte

func (f Fields) Number(n uint64) Fields { return binary.AppendUvarint(f, n) }
func (f Fields) Bytes(b []byte) Fields  { return append(f.Number(uint64(len(b))), b...) }
func (f Fields) Text(s string) Fields   { return append(f.Number(uint64(len(s))), s...) }

func (f Fields) Flag(set bool) Fields {
	if set {
		return append(f, 1)
	}
	return append(f, 0)
}

// Scanner reads [Fields]. Past their end, or past damage, it returns zero values and sets Broken.
type Scanner struct {
	Rest   []byte
	Broken bool
}

func (s *Scanner) Number() uint64 {
	n, size := binary.Uvarint(s.Rest)
	if size <= 0 {
		s.Rest, s.Broken = nil, true
		return 0
	}
	s.Rest = s.Rest[size:]
	return n
}

// Bytes returns a part of what is being scanned, or nil for an empty string.
func (s *Scanner) Bytes() (field []byte) {
	if n := s.Number(); n > uint64(len(s.Rest)) {
		s.Rest, s.Broken = nil, true
	} else if n > 0 {
		field, s.Rest = s.Rest[:n:n], s.Rest[n:]
	}
	return field
}

func (s *Scanner) Text() string { return string(s.Bytes()) }
func (s *Scanner) Flag() bool   { return s.Number() != 0 }
func (s *Scanner) More() bool   { return len(s.Rest) > 0 }

func (s *Scanner) node() (id uuid.UUID) {
	copy(id[:], s.Bytes())
	return id
}

type kind uint8

const (
	kindBroadcast kind = iota
	kindPresence
	kindPulse
	kindGoodbye
	// These begin with the number of the question.
	kindSync
	kindSynced
	kindRepair // then the serial after which broadcasts were missed
	kindRepairing
	kindRepaired // then a topicSet
)

// address is a topic's subscribers, or one node, or with neither every node.
type address struct {
	topic Topic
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
		r.to.topic = Topic{s.Text(), s.Flag()}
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
	// forAll says that every node gets this packet, and lastForAll is the one before that was so.
	// A node that has not had that one has found a hole.
	forAll     bool
	lastForAll uint64
	// The last earlier packets with such records tell whether a hole matters.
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

func bucketOf(topic Topic) uint32 {
	return crc32.ChecksumIEEE(Fields(topic.Name).Flag(topic.Private)) % topicBuckets
}

func (s *topicSet) add(bucket uint32)      { s[bucket/8] |= 1 << (bucket % 8) }
func (s *topicSet) has(bucket uint32) bool { return s[bucket/8]&(1<<(bucket%8)) != 0 }

// keys keep packets, and the names of their topics, from whoever else can use the transport.
type keys struct {
	cipher cipher.AEAD
	routes []byte
}

func newKeys(key []byte) (keys, error) {
	// The long nonce is safe to draw at random for any number of packets.
	aead, err := chacha20poly1305.NewX(mac(key, []byte("packets")))
	return keys{aead, mac(key, []byte("routes"))}, err
}

func mac(key, text []byte) []byte {
	h := hmac.New(sha256.New, key)
	h.Write(text)
	return h.Sum(nil)
}

func (k keys) route(to address) string {
	return hex.EncodeToString(mac(k.routes, Fields(to.node[:]).Text(to.topic.Name).Flag(to.topic.Private))[:12])
}

func (k keys) seal(plain []byte) []byte {
	nonce := make([]byte, k.cipher.NonceSize(), k.cipher.NonceSize()+len(plain)+k.cipher.Overhead())
	_, _ = rand.Read(nonce) // It never fails.
	return k.cipher.Seal(nonce, nonce, plain, nil)
}

// open overwrites sealed.
func (k keys) open(sealed []byte) ([]byte, error) {
	n := k.cipher.NonceSize()
	if len(sealed) < n {
		return nil, errors.New("the packet is too short")
	}
	return k.cipher.Open(sealed[n:n], sealed[:n], sealed[n:], nil)
}
