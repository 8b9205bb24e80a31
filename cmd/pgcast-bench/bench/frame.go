package bench

import "encoding/binary"

// The first byte of an unfragmented WebSocket frame.
const (
	opText   = 0x81
	opBinary = 0x82
	opClose  = 0x88
	opPing   = 0x89
	opPong   = 0x8a
)

// clientFrame masks with a key of zero, which leaves the payload as it is.
func clientFrame(op byte, payload []byte) []byte {
	const masked = 0x80
	frame := append(make([]byte, 0, 14+len(payload)), op)
	switch n := len(payload); {
	case n < 126:
		frame = append(frame, masked|byte(n))
	case n < 1<<16:
		frame = binary.BigEndian.AppendUint16(append(frame, masked|126), uint16(n))
	default:
		frame = binary.BigEndian.AppendUint64(append(frame, masked|127), uint64(n))
	}
	return append(append(frame, 0, 0, 0, 0), payload...)
}

// cutFrame takes a server's frame from the front of data, if all of it is there.
func cutFrame(data []byte) (op byte, payload, rest []byte, whole bool) {
	if len(data) < 2 {
		return 0, nil, data, false
	}
	size, body := uint64(data[1]), data[2:]
	switch {
	case size == 126 && len(body) >= 2:
		size, body = uint64(binary.BigEndian.Uint16(body)), body[2:]
	case size == 127 && len(body) >= 8:
		size, body = binary.BigEndian.Uint64(body), body[8:]
	}
	if size > uint64(len(body)) {
		return 0, nil, data, false
	}
	return data[0], body[:size], body[size:], true
}
