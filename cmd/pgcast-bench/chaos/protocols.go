package chaos

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/gorilla/websocket"
	"github.com/tidwall/gjson"

	"pgcast/internal/eventstream"
	"pgcast/internal/phoenixclient"
)

var (
	errRefused = errors.New("the client has no right to the topic")
	errRejoin  = errors.New("the server asked for another join")
)

// A join is what a client connects with.
type join struct {
	addr, key, token string
	topic            topic
	after            string
}

// An event is what one frame tells a client.
type event struct {
	joined, gap, isMessage bool
	message                number
	cursor                 string
}

// messageEvent reads a message's number from its payload. A payload that no writer sent gets -1, which the check reports.
func messageEvent(payload gjson.Result, cursor string) event {
	e := event{isMessage: true, message: -1, cursor: cursor}
	if n := payload.Get("n"); n.Type == gjson.Number {
		e.message = number(n.Int())
	}
	return e
}

type stream interface {
	io.Closer
	next() (event, error)
}

type dialer func(context.Context, join) (stream, error)

type protocol struct {
	name string
	dial dialer
}

var protocols = []protocol{
	{"Phoenix 1.0.0", phoenixDialer(phoenixclient.V1)},
	{"Phoenix 2.0.0", phoenixDialer(phoenixclient.V2)},
	{"SSE", dialEvents},
}

type object = map[string]any

type phoenixStream struct {
	*phoenixclient.Client
	refused bool
}

func phoenixDialer(version string) dialer {
	return func(ctx context.Context, j join) (stream, error) {
		client, err := phoenixclient.Dial(ctx, &websocket.Dialer{HandshakeTimeout: 10 * time.Second}, phoenixclient.URL(j.addr, version, j.key), version, nil)
		if err != nil {
			return nil, err
		}
		config := object{"private": j.topic.private, "broadcast": object{"resume": object{"after": j.after}}}
		if _, err := client.Send(phoenixclient.TopicPrefix+j.topic.name, "phx_join", object{"access_token": j.token, "config": config}); err != nil {
			return nil, errors.Join(err, client.Conn.Close())
		}
		return &phoenixStream{Client: client}, nil
	}
}

func (s *phoenixStream) Close() error { return s.Conn.Close() }

func (s *phoenixStream) next() (event, error) {
	frame, err := s.Receive()
	if err != nil && s.refused {
		return event{}, errRefused
	} else if err != nil {
		return event{}, err
	}
	switch frame.Event {
	case "broadcast":
		return messageEvent(frame.Payload.Get("payload"), frame.Get("meta.cursor")), nil
	case "pgcast:cursor":
		return event{cursor: frame.Get("cursor")}, nil
	case "phx_reply":
		if frame.Get("status") == "ok" {
			return event{joined: true, gap: frame.Payload.Get("response.gap").Bool(), cursor: frame.Get("response.cursor")}, nil
		} else if !strings.HasPrefix(frame.Get("response.reason"), "Unauthorized") {
			return event{}, errRejoin
		}
		fallthrough
	case "phx_close":
		// The socket stays open a little longer, to see whether messages come all the same.
		s.refused = true
		return event{}, s.Conn.SetReadDeadline(time.Now().Add(500 * time.Millisecond))
	case "phx_error":
		return event{}, errRejoin
	}
	return event{}, nil
}

type eventStream struct {
	*eventstream.Stream
	joined bool
}

func dialEvents(ctx context.Context, j join) (stream, error) {
	opened, err := eventstream.Subscription{
		Server: "http://" + j.addr, Credential: j.token, Topic: j.topic.name, Private: j.topic.private, After: j.after,
	}.Open(ctx)
	if refusal, ok := errors.AsType[*eventstream.StatusError](err); ok && refusal.Status == http.StatusForbidden {
		return nil, errRefused
	} else if err != nil {
		return nil, err
	}
	return &eventStream{Stream: opened}, nil
}

func (s *eventStream) next() (event, error) {
	block, err := s.Block()
	switch {
	case err != nil:
		return event{}, err
	case block.Name == "pgcast:error":
		return event{}, errRejoin
	case block.Name == "" || strings.HasPrefix(block.Name, "pgcast:"):
		e := event{joined: !s.joined, gap: block.Name == "pgcast:gap", cursor: s.LastID}
		s.joined = true
		return e, nil
	}
	return messageEvent(gjson.Parse(block.Data), s.LastID), nil
}
