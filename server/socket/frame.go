package socket

import (
	"encoding/binary"

	"github.com/gorilla/websocket"
)

const maxHeaderSize = 10

// Frame is a WebSocket frame that is being built: append the body, then seal it with Text or Binary.
type Frame []byte

// NewFrame returns an empty frame with capacity for a body of about size bytes.
func NewFrame(size int) Frame { return make(Frame, maxHeaderSize, maxHeaderSize+size) }

// Text returns the bytes of a text frame.
func (f Frame) Text() []byte { return f.seal(websocket.TextMessage) }

// Binary returns the bytes of a binary frame.
func (f Frame) Binary() []byte { return f.seal(websocket.BinaryMessage) }

// seal writes the header just before the body.
func (f Frame) seal(opcode byte) []byte {
	const final = 0x80
	switch size := len(f) - maxHeaderSize; {
	case size < 126:
		f = f[maxHeaderSize-2:]
		f[1] = byte(size)
	case size < 1<<16:
		f = f[maxHeaderSize-4:]
		f[1] = 126
		binary.BigEndian.PutUint16(f[2:], uint16(size))
	default:
		f[1] = 127
		binary.BigEndian.PutUint64(f[2:], uint64(size))
	}
	f[0] = final | opcode
	return f
}

// appendTexts appends the body of each text frame among some sealed frames.
func appendTexts(texts [][]byte, frames []byte) [][]byte {
	for len(frames) > 0 {
		start, size := 2, int(frames[1])
		switch size {
		case 126:
			start, size = 4, int(binary.BigEndian.Uint16(frames[2:]))
		case 127:
			start, size = maxHeaderSize, int(binary.BigEndian.Uint64(frames[2:]))
		}
		if frames[0]&0x0f == websocket.TextMessage {
			texts = append(texts, frames[start:start+size])
		}
		frames = frames[start+size:]
	}
	return texts
}

// CloseFrame returns a close frame. The reason must fit in 123 bytes.
func CloseFrame(code int, reason string) []byte {
	return append(NewFrame(2+len(reason)), websocket.FormatCloseMessage(code, reason)...).seal(websocket.CloseMessage)
}
