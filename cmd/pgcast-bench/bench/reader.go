package bench

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"time"
)

const (
	joinsInFlight  = 256
	maxReady       = 1024 // sockets read in one round
	readBufferSize = 4 << 20
)

// A reader is a minimal client for many WebSockets or event streams. Its fields
// belong to the goroutine that calls round.
type reader struct {
	protocol   protocol
	packsLines bool
	streams    bool // of server-sent events
	addr       netip.AddrPort
	tls        *tls.Config // nil for plain TCP
	upgrade    []byte
	members    []member
	timed      bool

	poller  *poller
	ready   []int
	buffer  []byte
	sockets []socket

	joined, delivered int
	firstJoinReply    []byte
	timings           []timing
}

// A connection is read only when the poller has reported it ready.
type connection interface {
	read(buffer []byte) (int, error)
	write(data []byte) error
	close()
}

type socket struct {
	conn        connection
	accepted    bool // the HTTP response has been read
	unconfirmed int  // joins
	presence    bool
	partial     []byte // the start of a frame whose end has not arrived
	received    tally
}

type timing struct{ sentAt, latency time.Duration }

func newReader(p protocol, secure *tls.Config, members []member, timed bool) (*reader, error) {
	poller, err := newPoller()
	if err != nil {
		return nil, err
	}
	addr, path := p.endpoint()
	_, streams := p.(eventStream)
	return &reader{
		protocol: p, packsLines: p.packsLines(), streams: streams, addr: addr, tls: secure, members: members, timed: timed,
		upgrade: fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+
			"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n", path, addr),
		poller:  poller,
		buffer:  make([]byte, readBufferSize),
		sockets: make([]socket, 0, len(members)),
	}, nil
}

// round opens the sockets that are due and reads those that are ready.
// drained says that no more were ready.
func (r *reader) round() (drained bool, err error) {
	for len(r.sockets) < min(len(r.members), r.joined+joinsInFlight) {
		if err := r.open(); err != nil {
			return false, fmt.Errorf("open socket %d of %d: %w", len(r.sockets), len(r.members), err)
		}
	}
	if r.ready, err = r.poller.wait(r.ready[:0]); err != nil {
		return false, err
	}
	for _, id := range r.ready {
		if err := r.read(id); err != nil {
			return false, fmt.Errorf("socket on %s: %w", r.members[id].topic, err)
		}
	}
	return len(r.ready) < maxReady, nil
}

func (r *reader) open() error {
	m := r.members[len(r.sockets)]
	raw, err := r.poller.dial(r.addr, len(r.sockets))
	if err != nil {
		return err
	}
	var conn connection = raw
	if r.tls != nil {
		conn = newSecureConn(raw, r.tls)
	}
	unconfirmed := 1 + len(m.moreTopics)
	if m.presence {
		unconfirmed++
	}
	r.sockets = append(r.sockets, socket{conn: conn, unconfirmed: unconfirmed, presence: m.presence})
	if r.streams {
		return conn.write(r.protocol.joinFrame(m))
	}
	return conn.write(r.upgrade)
}

func (r *reader) read(id int) error {
	s := &r.sockets[id]
	n, err := s.conn.read(r.buffer)
	if err != nil {
		return err
	}
	data := r.buffer[:n]
	if len(s.partial) > 0 {
		s.partial = append(s.partial, data...)
		data = s.partial
	}
	if !s.accepted {
		data, err = r.readResponse(s, r.members[id], data)
	}
	for s.accepted && err == nil {
		op, payload, rest, whole := r.cut(data)
		if !whole {
			break
		}
		data, err = rest, r.readFrame(s, op, payload)
	}
	s.partial = append(s.partial[:0], data...)
	return err
}

func (r *reader) cut(data []byte) (op byte, payload, rest []byte, whole bool) {
	if r.streams {
		payload, rest, whole = bytes.Cut(data, []byte("\n\n"))
		return opText, payload, rest, whole
	}
	return cutFrame(data)
}

func (r *reader) readResponse(s *socket, m member, data []byte) (rest []byte, err error) {
	_, rest, s.accepted = bytes.Cut(data, []byte("\r\n\r\n"))
	switch {
	case !s.accepted:
		return data, nil
	case r.streams && bytes.HasPrefix(data, []byte("HTTP/1.1 200")):
		return rest, nil
	case !bytes.HasPrefix(data, []byte("HTTP/1.1 101")):
		return nil, fmt.Errorf("refused: %.500q", data)
	}
	joins := r.protocol.joinFrame(m)
	for _, m.topic = range m.moreTopics {
		joins = append(joins, r.protocol.joinFrame(m)...)
	}
	return rest, s.conn.write(joins)
}

func (r *reader) readFrame(s *socket, op byte, payload []byte) error {
	switch op {
	case opText, opBinary:
	case opPing:
		return s.conn.write(clientFrame(opPong, payload))
	case opClose:
		return fmt.Errorf("closed by the server: %q", payload)
	default:
		return fmt.Errorf("unexpected frame type %#x", op)
	}
	if s.presence && bytes.Contains(payload[:min(len(payload), 64)], []byte(`"presence_state"`)) {
		r.readMembers(s, payload)
		return r.confirm(s, nil)
	}
	for r.packsLines {
		end := bytes.IndexByte(payload, '\n')
		if end < 0 {
			break
		}
		if err := r.readMessage(s, payload[:end]); err != nil {
			return err
		}
		payload = payload[end+1:]
	}
	return r.readMessage(s, payload)
}

// readMembers counts each entry of a presence list as a delivery.
func (r *reader) readMembers(s *socket, list []byte) {
	for entry := range bytes.SplitSeq(list, []byte(`"metas"`)) {
		if stamp := findStamp(entry); stamp != nil {
			s.received.add(stamp)
			r.delivered++
		}
	}
}

func (r *reader) readMessage(s *socket, message []byte) error {
	stamp := findStamp(message)
	if stamp == nil {
		return r.react(s, message)
	}
	s.received.add(stamp)
	r.delivered++
	if !r.timed {
		return nil
	}
	sentAt, err := stamp.sentAt()
	r.timings = append(r.timings, timing{sentAt, now() - sentAt})
	return err
}

func (r *reader) react(s *socket, message []byte) error {
	reaction, err := r.protocol.interpret(message)
	switch {
	case err != nil:
		return err
	case reaction.answer != nil:
		return s.conn.write(reaction.answer)
	case reaction.joined:
		return r.confirm(s, message)
	}
	return nil
}

// confirm counts a join's reply, or its presence list: a change made before that would be in both.
func (r *reader) confirm(s *socket, reply []byte) error {
	switch s.unconfirmed--; {
	case s.unconfirmed < 0:
		return errors.New("the join was confirmed twice")
	case s.unconfirmed == 0:
		if r.joined++; r.joined == 1 {
			r.firstJoinReply = bytes.Clone(reply)
		}
	}
	return nil
}

func (r *reader) close() {
	for _, s := range r.sockets {
		s.conn.close()
	}
	r.poller.close()
}
