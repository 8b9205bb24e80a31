package bench

import (
	"bytes"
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

// A reader is a minimal WebSocket client for many sockets. Its fields belong
// to the goroutine that calls round.
type reader struct {
	protocol   protocol
	packsLines bool
	addr       netip.AddrPort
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

type socket struct {
	conn     rawConn
	upgraded bool
	joined   bool
	partial  []byte // the start of a frame whose end has not arrived
	received tally
}

type timing struct{ sentAt, latency time.Duration }

func newReader(p protocol, members []member, timed bool) (*reader, error) {
	poller, err := newPoller()
	if err != nil {
		return nil, err
	}
	addr, path := p.endpoint()
	return &reader{
		protocol: p, packsLines: p.packsLines(), addr: addr, members: members, timed: timed,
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
	conn, err := r.poller.dial(r.addr, len(r.sockets))
	if err != nil {
		return err
	}
	r.sockets = append(r.sockets, socket{conn: conn})
	return conn.write(r.upgrade)
}

func (r *reader) read(id int) error {
	s := &r.sockets[id]
	kept := copy(r.buffer, s.partial)
	if kept == len(r.buffer) {
		return fmt.Errorf("a frame exceeds %d bytes", len(r.buffer))
	}
	n, err := s.conn.read(r.buffer[kept:])
	if err != nil {
		return err
	}
	data := r.buffer[:kept+n]
	if !s.upgraded {
		data, err = r.readUpgrade(s, r.members[id], data)
	}
	for s.upgraded && err == nil {
		op, payload, rest, whole := cutFrame(data)
		if !whole {
			break
		}
		data, err = rest, r.readFrame(s, op, payload)
	}
	s.partial = append(s.partial[:0], data...)
	return err
}

func (r *reader) readUpgrade(s *socket, m member, data []byte) (rest []byte, err error) {
	_, rest, whole := bytes.Cut(data, []byte("\r\n\r\n"))
	if !whole {
		return data, nil
	}
	if !bytes.HasPrefix(data, []byte("HTTP/1.1 101")) {
		return nil, fmt.Errorf("upgrade refused: %.500q", data)
	}
	s.upgraded = true
	return rest, s.conn.write(r.protocol.joinFrame(m))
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
	case reaction.joined && s.joined:
		return errors.New("the join was confirmed twice")
	case reaction.joined:
		s.joined = true
		if r.joined++; r.joined == 1 {
			r.firstJoinReply = bytes.Clone(message)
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
