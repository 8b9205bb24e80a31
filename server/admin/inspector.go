package admin

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"log/slog"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"pgcast/bridge"
	"pgcast/bridge/hub"
	"pgcast/server/auth"
	"pgcast/server/session"
	"pgcast/server/socket"
)

const (
	inspectionTime = time.Hour
	maxShownBytes  = 64 << 10
	streamOpening  = "HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\nCache-Control: no-store\r\nConnection: close\r\n" +
		"X-Content-Type-Options: nosniff\r\nX-Accel-Buffering: no\r\n\r\n"
)

var (
	lines       = &bridge.Encoding{Encode: messageLine}
	closeFrames = socket.CloseFrames{
		TooSlow:  endLine(&session.Refusal{Code: "TooSlow", Text: "The inspector does not keep up with this topic"}),
		Stopping: endLine(session.AsRefusal(socket.ErrStopping)),
	}
)

// inspector joins and sends as any client would, through the session layer.
type inspector struct {
	sessions *session.Manager
	sockets  *socket.Group
	// tokens applies the node's rules on claims to tokens signed with secret, which nothing else trusts.
	tokens *auth.Authenticator
	secret string
}

func newInspector(sessions *session.Manager, sockets *socket.Group, config auth.Config, log *slog.Logger) (*inspector, error) {
	config.JWTSecret = rand.Text() + rand.Text()
	config.JWTRoleClaim, config.JWTIgnoreRole = []string{"role"}, false
	tokens, err := auth.New(config, log)
	return &inspector{sessions: sessions, sockets: sockets, tokens: tokens, secret: config.JWTSecret}, err
}

// inspection is the body of both requests.
type inspection struct {
	Topic    string          `json:"topic"`
	Private  *bool           `json:"private"`
	Role     string          `json:"role"`
	Claims   map[string]any  `json:"claims"`
	Presence bool            `json:"presence"`
	Event    string          `json:"event"`
	Payload  json.RawMessage `json:"payload"`
}

func (in *inspection) topic() bridge.Topic {
	return bridge.Topic{Name: in.Topic, Private: in.Private == nil || *in.Private}
}

// read returns the request, and the client that it wants to be. That client does not outlast the administrator's own token.
func (i *inspector) read(c echo.Context, caller session.Caller, moreFields string) (*inspection, session.Caller, error) {
	input, err := readInput(c, fieldsOf("topic text!, private boolean, role text, claims jsonb, "+moreFields))
	if err != nil {
		return nil, caller, err
	}
	var in inspection
	decoder := json.NewDecoder(bytes.NewReader(input))
	decoder.UseNumber()
	if err := decoder.Decode(&in); err != nil {
		return nil, caller, invalid("private and presence must be true or false, and claims an object")
	}
	expires := time.Now().Add(inspectionTime)
	if !caller.Expires.IsZero() && caller.Expires.Before(expires) {
		expires = caller.Expires
	}
	if in.Claims == nil {
		in.Claims = map[string]any{}
	}
	in.Claims["role"], in.Claims["exp"] = cmp.Or(in.Role, auth.RoleService), expires.Unix()
	token, err := auth.Sign(i.secret, in.Claims)
	if err == nil {
		caller.Identity, err = i.tokens.Authenticate(c.Request().Context(), token)
	}
	if err != nil {
		return nil, caller, invalid("%s", session.AsRefusal(err).Text)
	}
	return &in, caller, nil
}

func (i *inspector) roles(c echo.Context, _ session.Caller) error {
	return c.JSON(http.StatusOK, echo.Map{"items": i.tokens.Roles()})
}

func (i *inspector) send(c echo.Context, admin session.Caller) error {
	in, client, err := i.read(c, admin, "event text!, payload jsonb!")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), requestTimeout)
	defer cancel()
	outcome := make(chan error, 1)
	i.sessions.Publisher(client).Publish(ctx, in.topic(), session.Broadcast{Event: in.Event, Payload: in.Payload}, func(err error) { outcome <- err })
	select {
	case err = <-outcome:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return refused(err)
	}
	return c.NoContent(http.StatusNoContent)
}

// watch answers with a line of JSON for everything that happens to the join, its refusal included.
func (i *inspector) watch(c echo.Context, admin session.Caller) error {
	in, client, err := i.read(c, admin, "presence boolean")
	if err != nil {
		return err
	}
	if err := i.sockets.Admit(); err != nil {
		return refused(err)
	}
	stream, err := i.sockets.Stream(c.Response().Writer, &closeFrames)
	if err != nil {
		return nil //nolint:nilerr // The connection is gone, so there is nobody to answer.
	}
	stream.SendNow([]byte(streamOpening))
	sess, watcher := i.sessions.Open(client, stream.Outbox), watcher{stream.Outbox}
	if _, err := sess.Join(c.Request().Context(), session.Request{Topic: in.topic(), Presence: in.Presence}, watcher); err != nil {
		watcher.Ended(session.AsRefusal(err))
	}
	stream.Serve([]byte("\n"), sess.Close)
	return nil
}

// watcher is the inspector's side of a join.
type watcher struct{ out *socket.Outbox }

func (w watcher) Accepted(hub.Start)             { w.out.SendNow(line(echo.Map{"type": "joined"})) }
func (w watcher) Frame(m *bridge.Message) []byte { return m.Encoded(lines) }
func (w watcher) Checkpoint(string)              {}
func (w watcher) Ended(reason *session.Refusal)  { w.out.Close(endLine(reason)) }

func line(fields echo.Map) []byte {
	text, _ := json.Marshal(fields)
	return append(text, '\n')
}

func endLine(reason *session.Refusal) []byte {
	return line(echo.Map{"type": "ended", "code": reason.Code, "error": reason.Text})
}

// messageLine gives the payload as a string, so that a browser rounds none of its numbers.
func messageLine(m *bridge.Message) []byte {
	kind, event, payload := "message", m.Event, m.Payload
	if change := m.Presence; change != nil {
		kind, event = "presence", "presence_diff"
		if change.Snapshot {
			event = "presence_state"
		}
		payload, _ = json.Marshal(echo.Map{"joins": states(change.Joins), "leaves": states(change.Leaves)})
	}
	shown := payload[:min(len(payload), maxShownBytes)]
	if m.Binary {
		shown = base64.StdEncoding.AppendEncode(nil, shown)
	}
	return line(echo.Map{
		"type": kind, "event": event, "payload": string(shown), "bytes": len(payload), "truncated": len(payload) > maxShownBytes,
		"binary": m.Binary, "stored": m.Resumable(), "id": m.ID, "sender": m.Sender,
	})
}

func states(members []*bridge.Member) map[string][]json.RawMessage {
	byKey := map[string][]json.RawMessage{}
	for _, member := range members {
		byKey[member.Key] = append(byKey[member.Key], member.State)
	}
	return byKey
}
