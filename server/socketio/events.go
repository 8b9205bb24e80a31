package socketio

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"pgcast/bridge"
	"pgcast/bridge/hub"
	"pgcast/server/session"
)

var errNotSubscribed = &session.Refusal{
	Code: "NotSubscribed", Text: "Subscribe to the channel before you publish to it", Status: http.StatusConflict,
}

// errorCodes are the SDK's where it has one, by HTTP status.
var errorCodes = map[int]string{
	http.StatusUnauthorized:        "REALTIME_UNAUTHORIZED",
	http.StatusForbidden:           "REALTIME_UNAUTHORIZED",
	http.StatusConflict:            "REALTIME_NOT_SUBSCRIBED",
	http.StatusUnprocessableEntity: "INVALID_INPUT",
	http.StatusTooManyRequests:     "TOO_MANY_REQUESTS",
}

func (c *connection) receiveEvent(p packet) {
	// A probe has a time limit of its own.
	ctx := context.Background()
	event, body := p.data.Get("0").Str, p.data.Get("1")
	channel := body.Get("channel").Str
	switch {
	case event != "realtime:subscribe" && event != "realtime:unsubscribe" && event != "realtime:publish":
		c.fail(p.ackID, "", session.Invalid("The event must be realtime:subscribe, realtime:unsubscribe or realtime:publish"))
	case channel == "" || len(channel) > bridge.MaxNameBytes:
		c.fail(p.ackID, "", session.Invalid("%s needs { channel }, a string of 1 to %d bytes", event, bridge.MaxNameBytes))
	case event == "realtime:subscribe":
		// Cloned, so that the join does not keep its frame in memory.
		c.subscribe(ctx, p.ackID, strings.Clone(channel))
	case event == "realtime:publish":
		c.publish(ctx, p.ackID, channel, body)
	default:
		if join := c.session.Joined(channel); join != nil {
			join.Leave()
		}
		c.succeed(p.ackID, channel)
	}
}

func (c *connection) subscribe(ctx context.Context, ackID, channel string) {
	request := session.Request{
		Topic: bridge.Topic{Name: channel, Private: true}, Self: true, Presence: true, PresenceKey: cmp.Or(c.subject, c.id),
	}
	join, err := c.session.JoinOnce(ctx, request, &subscription{conn: c, channel: channel})
	if err == nil {
		// The subscription stands even if presence is denied or the member list is full.
		if err = join.Track(ctx, []byte("{}")); errors.Is(err, session.ErrWriteDenied) || errors.Is(err, hub.ErrPresenceFull) {
			err = nil
		} else if err != nil {
			join.Leave()
		}
	}
	if err != nil {
		c.handler.sessions.Warn("refused a join", "topic", channel, "reason", err)
		c.failSubscription(ackID, channel, c.handler.sessions.Refuse(err))
		return
	}
	join.AnswerWithMembers(ackID)
}

func (c *connection) publish(ctx context.Context, ackID, channel string, body gjson.Result) {
	event := body.Get("event").Str
	switch join := c.session.Joined(channel); {
	case join == nil:
		c.fail(ackID, channel, errNotSubscribed)
	case event == "":
		c.fail(ackID, channel, session.Invalid("realtime:publish needs { event }, a string"))
	case isReserved(event):
		c.fail(ackID, channel, session.Invalid("The event names %s, presence:* and realtime:* are reserved", strings.Join(clientEvents, ", ")))
	default:
		// Cloned, so that a queued message holds no more memory than it is counted for.
		b, channel := session.Broadcast{Event: strings.Clone(event), Payload: []byte(cmp.Or(body.Get("payload").Raw, "{}"))}, strings.Clone(channel)
		join.Publish(ctx, b, func(err error) {
			if err != nil {
				c.fail(ackID, channel, err)
			} else {
				c.succeed(ackID, channel)
			}
		})
	}
}

func (c *connection) succeed(ackID, channel string) {
	if ackID != "" {
		c.out.Send(ackFrame(ackID, object{"ok": true, "channel": channel}))
	}
}

func (c *connection) fail(ackID, channel string, err error) {
	c.report(ackID, channel, c.handler.sessions.Refuse(err))
}

// report answers a request, or if it wanted no answer emits realtime:error.
func (c *connection) report(ackID, channel string, refusal *session.Refusal) {
	problem := object{"code": cmp.Or(errorCodes[refusal.Status], "INTERNAL_ERROR"), "message": refusal.Text}
	if ackID != "" {
		c.out.Send(ackFrame(ackID, object{"ok": false, "channel": channel, "error": problem}))
		return
	}
	problem["channel"] = channel
	c.out.Send(eventFrame("realtime:error", problem))
}

// failSubscription has the client reconnect if time or a new token can help. The
// SDK then subscribes again, which it never does after an answer that refuses.
func (c *connection) failSubscription(ackID, channel string, refusal *session.Refusal) {
	if refusal.Status != http.StatusServiceUnavailable && refusal.Status != http.StatusUnauthorized {
		c.report(ackID, channel, refusal)
		return
	}
	c.report("", channel, refusal)
	c.out.Close(reconnectFrame)
}

// subscription is the protocol's side of a join.
type subscription struct {
	conn    *connection
	channel string
	// hasMembers is set once the client has the list that changes of presence apply to. Only Frame uses it.
	hasMembers bool
}

// Accepted does nothing: the answer waits for the members.
func (*subscription) Accepted(hub.Start) {}

// Checkpoint does nothing: these clients do not resume.
func (*subscription) Checkpoint(string) {}

// Frame returns the frame that all Socket.IO clients share, or the answer to realtime:subscribe.
func (s *subscription) Frame(m *bridge.Message) []byte {
	switch {
	case m.Presence == nil:
	case m.Kind == bridge.KindMembers:
		s.hasMembers = true
		return subscribedFrame(m.ID, s.channel, m.Presence.Joins)
	case !s.hasMembers:
		return nil
	}
	return m.Encoded(shared)
}

// subscribedFrame returns nil if the client wants no answer.
func subscribedFrame(ackID, channel string, present []*bridge.Member) []byte {
	if ackID == "" {
		return nil
	}
	members := []member{}
	for _, m := range bridge.People(present) {
		members = append(members, memberOf(m))
	}
	return ackFrame(ackID, object{"ok": true, "channel": channel, "presence": object{"members": members}})
}

// Ended tells the client, in realtime:error.
func (s *subscription) Ended(reason *session.Refusal) { s.conn.failSubscription("", s.channel, reason) }
