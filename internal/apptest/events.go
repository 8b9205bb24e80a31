package apptest

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/eventstream"
)

// EventStream reads server-sent events, and fails the test if it cannot.
type EventStream struct {
	*eventstream.Reader
	Body io.Closer
	t    testing.TB
}

// Event is a server-sent event.
type Event = eventstream.Event

// Events opens a stream, which must be accepted. Headers are given as name and value in turn.
func (n *Node) Events(path string, headers ...string) *EventStream {
	n.t.Helper()
	response := n.open(http.MethodGet, path, "", headers)
	n.t.Cleanup(func() { _ = response.Body.Close() })
	require.Equal(n.t, http.StatusOK, response.StatusCode)
	require.Contains(n.t, response.Header.Get("Content-Type"), "text/event-stream")
	return &EventStream{eventstream.NewReader(response.Body), response.Body, n.t}
}

// Next returns the next event that has data.
func (s *EventStream) Next() Event {
	s.t.Helper()
	event, err := s.Reader.Next()
	require.NoError(s.t, err)
	return event
}

// Block reads up to the next blank line. What it returns may have no data.
func (s *EventStream) Block() Event {
	s.t.Helper()
	event, err := s.Reader.Block()
	require.NoError(s.t, err)
	return event
}

// ExpectEnd requires that the node closes the stream with no more to say.
func (s *EventStream) ExpectEnd() {
	s.t.Helper()
	event, err := s.Reader.Block()
	require.ErrorIs(s.t, err, io.EOF, "got %+v", event)
}
