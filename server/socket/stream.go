package socket

import (
	"io"
	"net/http"
)

// Stream is a response that goes on until either side closes the connection.
// Its first frame must be the HTTP status line and headers.
type Stream struct{ *Outbox }

// Stream takes over a request's connection. The caller must call [Stream.Serve].
func (g *Group) Stream(w http.ResponseWriter, closeFrames *CloseFrames) (*Stream, error) {
	outbox, _, err := g.takeOver(w, closeFrames)
	if err != nil {
		return nil, err
	}
	return &Stream{outbox}, nil
}

// Serve sends keepAlive at every ping interval, in the background, and calls closed when the connection has ended.
func (s *Stream) Serve(keepAlive []byte, closed func()) {
	s.closeIfDrained(&s.answered)
	stop := s.everyPingInterval(func() { s.Send(keepAlive) })
	go func() {
		_, _ = io.CopyBuffer(struct{ io.Writer }{io.Discard}, s.conn, make([]byte, 64))
		s.abort()
		stop()
		s.Guard(closed)
		s.finish()
	}()
}
