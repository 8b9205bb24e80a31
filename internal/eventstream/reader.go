package eventstream

import (
	"bufio"
	"errors"
	"io"
	"strings"
)

// Event is what a stream has between two blank lines. It may have neither a name nor data.
type Event struct{ Name, Data string }

// Reader reads server-sent events as a node writes them: lines end with a line feed, and data is on one line.
type Reader struct {
	// LastID is the id to resume from, which is sent as Last-Event-ID.
	LastID string
	lines  *bufio.Reader
}

// NewReader reads the body of a response.
func NewReader(body io.Reader) *Reader { return &Reader{lines: bufio.NewReader(body)} }

// Block reads up to the next blank line. Like EventSource, it discards an event that was cut short,
// and its id too. Like Firefox's, it keeps an id only from an event that has data.
// The error is [io.EOF] only if the stream ended between events.
func (r *Reader) Block() (event Event, err error) {
	id := r.LastID
	for first := true; ; first = false {
		line, err := r.lines.ReadString('\n')
		switch {
		case errors.Is(err, io.EOF) && (line != "" || !first):
			return Event{}, io.ErrUnexpectedEOF
		case err != nil:
			return Event{}, err
		case strings.Contains(line, "\r"):
			return Event{}, errors.New("an event has a carriage return, which a browser would take for the end of a line")
		case line == "\n":
			if event.Data != "" {
				r.LastID = id
			}
			return event, nil
		}
		switch name, value, _ := strings.Cut(line[:len(line)-1], ": "); name {
		case "id":
			id = value
		case "event":
			event.Name = value
		case "data":
			event.Data += value
		}
	}
}

// Next returns the next event that has data, apart from those that only renew the cursor.
func (r *Reader) Next() (Event, error) {
	for {
		if event, err := r.Block(); err != nil || (event.Data != "" && event.Name != "pgcast:cursor") {
			return event, err
		}
	}
}
