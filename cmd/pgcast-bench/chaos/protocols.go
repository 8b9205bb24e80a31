package chaos

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gorilla/websocket"
	"github.com/tidwall/gjson"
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

// messageEvent gives a payload that no writer sent a number that none has.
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
	{"Phoenix 1.0.0", func(ctx context.Context, j join) (stream, error) { return dialPhoenix(ctx, j, false) }},
	{"Phoenix 2.0.0", func(ctx context.Context, j join) (stream, error) { return dialPhoenix(ctx, j, true) }},
	{"SSE", dialEvents},
}

type object = map[string]any

type phoenixStream struct {
	*websocket.Conn
	v2      bool
	topic   string
	refused bool
}

func dialPhoenix(ctx context.Context, j join, v2 bool) (*phoenixStream, error) {
	version := "1.0.0"
	if v2 {
		version = "2.0.0"
	}
	dialer := websocket.Dialer{HandshakeTimeout: 10 * time.Second}
	conn, _, err := dialer.DialContext(ctx, "ws://"+j.addr+"/realtime/v1/websocket?apikey="+j.key+"&vsn="+version, nil) //nolint:bodyclose // gorilla closes it.
	if err != nil {
		return nil, err
	}
	s := &phoenixStream{Conn: conn, v2: v2, topic: "realtime:" + j.topic.name}
	config := object{"private": j.topic.private, "broadcast": object{"resume": object{"after": j.after}}}
	if err := s.push("phx_join", object{"access_token": j.token, "config": config}); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return s, nil
}

func (s *phoenixStream) push(event string, payload object) error {
	if s.v2 {
		return s.WriteJSON([]any{"1", "1", s.topic, event, payload})
	}
	return s.WriteJSON(object{"join_ref": "1", "ref": "1", "topic": s.topic, "event": event, "payload": payload})
}

func (s *phoenixStream) next() (event, error) {
	kind, frame, err := s.ReadMessage()
	switch {
	case err != nil && s.refused:
		return event{}, errRefused
	case err != nil:
		return event{}, err
	case kind == websocket.BinaryMessage:
		// Five bytes, of which three are the lengths of the topic, event and meta that precede the payload.
		meta := frame[5+int(frame[1])+int(frame[2]):]
		return messageEvent(gjson.ParseBytes(meta[frame[3]:]), gjson.GetBytes(meta[:frame[3]], "cursor").Str), nil
	}
	namePath, payloadPath := "event", "payload"
	if s.v2 {
		namePath, payloadPath = "3", "4"
	}
	payload := gjson.GetBytes(frame, payloadPath)
	switch gjson.GetBytes(frame, namePath).Str {
	case "broadcast":
		return messageEvent(payload.Get("payload"), payload.Get("meta.cursor").Str), nil
	case "pgcast:cursor":
		return event{cursor: payload.Get("cursor").Str}, nil
	case "phx_reply":
		if payload.Get("status").Str == "ok" {
			return event{joined: true, gap: payload.Get("response.gap").Bool(), cursor: payload.Get("response.cursor").Str}, nil
		} else if !strings.HasPrefix(payload.Get("response.reason").Str, "Unauthorized") {
			return event{}, errRejoin
		}
		fallthrough
	case "phx_close":
		// The socket stays open a little longer, to see whether messages come all the same.
		s.refused = true
		return event{}, s.SetReadDeadline(time.Now().Add(500 * time.Millisecond))
	case "phx_error":
		return event{}, errRejoin
	}
	return event{}, nil
}

type eventStream struct {
	io.Closer
	lines  *bufio.Reader
	joined bool
}

// direct ignores any proxy in the environment.
var direct = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func get(ctx context.Context, address string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	return direct.Do(request)
}

func dialEvents(ctx context.Context, j join) (stream, error) {
	query := url.Values{"access_token": {j.token}, "private": {fmt.Sprint(j.topic.private)}, "after": {j.after}}
	response, err := get(ctx, "http://"+j.addr+"/realtime/v1/sse/"+url.PathEscape(j.topic.name)+"?"+query.Encode())
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode == http.StatusOK:
		return &eventStream{Closer: response.Body, lines: bufio.NewReader(response.Body)}, nil
	case response.StatusCode == http.StatusForbidden:
		err = errRefused
	default:
		err = errors.New(response.Status)
	}
	return nil, errors.Join(err, response.Body.Close())
}

// next drops an event that was cut short, as EventSource does.
func (s *eventStream) next() (event, error) {
	fields := map[string]string{}
	for {
		line, err := s.lines.ReadString('\n')
		if err != nil {
			return event{}, err
		}
		if line == "\n" {
			break
		}
		name, value, _ := strings.Cut(line[:len(line)-1], ": ")
		fields[name] = value
	}
	switch name := fields["event"]; name {
	case "pgcast:error":
		return event{}, errRejoin
	case "", "pgcast:gap":
		e := event{joined: !s.joined, gap: name != "", cursor: fields["id"]}
		s.joined = true
		return e, nil
	}
	return messageEvent(gjson.Parse(fields["data"]), fields["id"]), nil
}
