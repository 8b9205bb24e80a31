package apptest

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// EventStream reads server-sent events as EventSource does.
type EventStream struct {
	// LastID is what a reconnecting EventSource would send as Last-Event-ID.
	LastID string
	Body   io.Closer
	t      testing.TB
	lines  *bufio.Reader
}

// Event is a server-sent event that has data.
type Event struct{ Name, Data string }

// Events opens a stream, which must be accepted. Headers are given as name and value in turn.
func (n *Node) Events(path string, headers ...string) *EventStream {
	n.t.Helper()
	response := n.open(http.MethodGet, path, "", headers)
	n.t.Cleanup(func() { _ = response.Body.Close() })
	require.Equal(n.t, http.StatusOK, response.StatusCode)
	require.Contains(n.t, response.Header.Get("Content-Type"), "text/event-stream")
	return &EventStream{Body: response.Body, t: n.t, lines: bufio.NewReader(response.Body)}
}

// Next returns the next event.
func (s *EventStream) Next() Event {
	s.t.Helper()
	for {
		if event := s.Block(); event.Data != "" {
			return event
		}
	}
}

// Block reads up to the next blank line. What it returns may have no data.
func (s *EventStream) Block() (event Event) {
	s.t.Helper()
	for {
		line, err := s.lines.ReadString('\n')
		require.NoError(s.t, err)
		require.NotContains(s.t, line, "\r", "a carriage return ends a line too")
		switch name, value, _ := strings.Cut(line[:len(line)-1], ": "); name {
		case "":
			return event
		case "id":
			s.LastID = value
		case "event":
			event.Name = value
		case "data":
			event.Data += value
		}
	}
}

// ExpectEnd requires that the server closes the stream with no more to say.
func (s *EventStream) ExpectEnd() {
	s.t.Helper()
	rest, err := io.ReadAll(s.lines)
	require.NoError(s.t, err)
	require.Empty(s.t, rest)
}
