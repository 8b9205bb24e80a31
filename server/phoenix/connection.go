package phoenix

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"pgcast/server/session"
	"pgcast/server/socket"
)

// connection turns one socket's frames into calls on its session.
type connection struct {
	handler *Handler
	version version
	out     *socket.Outbox
	session *session.Session
	rejoins rejoins
	// lastRefusal is nil until a join has been refused.
	lastRefusal *refusedJoin
}

type refusedJoin struct {
	topic string
	sent  time.Time
}

// Receive handles one frame.
func (c *connection) Receive(data []byte, binary bool) {
	decode := decodeText
	if binary {
		decode = decodeBinary
	}
	p, err := decode(c.version, data)
	if err != nil {
		c.handler.sessions.Warn("ignored a malformed frame", "reason", err)
		c.refuse(address{noRef, noRef, "phoenix"}, err)
		return
	}

	// No time limit is needed here: whatever waits for the database has its own.
	ctx := context.Background()
	name, slot, isRealtime := parseTopic(p.topic)
	if p.event == "phx_join" || p.event == "phx_leave" {
		c.rejoins.forget(p.topic)
	}
	switch join := c.session.JoinedIn(slot, name); {
	case isRealtime && join != nil && p.event == "broadcast":
		c.broadcast(ctx, join, p)
	case p.fault != nil && p.event == "phx_join":
		c.refuseJoin(p.address, p.fault, false)
	case p.fault != nil:
		c.refuse(p.address, p.fault)
	case p.topic == "phoenix" && p.event == "heartbeat":
		c.reply(p.address, "ok", "{}")
	case isRealtime && p.event == "phx_join":
		c.join(ctx, p, name, slot)
	case isRealtime && join != nil:
		c.pushTo(ctx, join, p)
	case p.event == "phx_leave":
		c.reply(p.address, "ok", "{}")
	default:
		c.refuse(p.address, session.ErrNotJoined)
	}
}

// Closed ends the session.
func (c *connection) Closed() { c.session.Close() }

func (c *connection) pushTo(ctx context.Context, join *session.Join, p push) {
	ch, _ := join.Client().(*channel)
	switch p.event {
	case "presence":
		c.presence(ctx, join, p)
	case "access_token":
		if token := p.payload.Get("access_token"); token.Type == gjson.String {
			join.Refresh(ctx, token.Str)
		}
	case "pgcast:sync":
		c.sync(join, p)
	case "phx_leave":
		// A late leave of an earlier join must not end this one.
		if !ch.joinRef.isSet() || !p.joinRef.isSet() || p.joinRef == ch.joinRef {
			join.Leave()
			c.reply(p.address, "ok", "{}")
			ch.close("phx_close", "{}")
		}
	default:
		// No error reply, which Kotlin's client would answer with a rejoin.
		ch.pushError(c.handler.sessions.Refuse(session.Invalid("The event must be broadcast, presence, access_token or phx_leave")))
	}
}

// isSet is false for a null or empty ref, which stands for the current join.
func (r ref) isSet() bool { return r != noRef && r != `""` }

func (c *connection) broadcast(ctx context.Context, join *session.Join, p push) {
	ch, _ := join.Client().(*channel)
	sender := p.address // done may wait for a commit, and must not hold the frame meanwhile.
	done := func(err error) {
		switch {
		case ch.ack && err == nil:
			c.out.Send(c.replyFrame(sender, "ok", "{}"))
		case ch.ack:
			c.reply(sender, "error", broadcastError(c.handler.sessions.Refuse(err)))
		case err == nil:
		case errors.Is(err, session.ErrWriteDenied):
			_ = c.handler.sessions.Refuse(err) // Counted, though the client is not told.
		case session.AsRefusal(err).Temporary():
			// The client expects no reply, so only a rejoin shows that messages were lost.
			join.End(err)
		default:
			ch.pushError(c.handler.sessions.Refuse(err))
		}
	}
	b, err := p.asBroadcast()
	switch {
	case err != nil:
		done(err)
	case ch.ack:
		join.Publish(ctx, *b, done)
	default:
		join.PublishOrHold(ctx, *b, done)
	}
}

func (c *connection) sync(join *session.Join, p push) {
	asker := p.address // The answer comes later, and must not hold the frame meanwhile.
	xid, err := strconv.ParseInt(p.payload.Get("xid").String(), 10, 64)
	if err != nil {
		err = session.Invalid("The xid must be a transaction id")
	} else {
		err = join.Sync(xid, func(ended bool) { c.out.Send(c.replyFrame(asker, "ok", `{"ended":`+strconv.FormatBool(ended)+`}`)) })
	}
	if err != nil {
		c.refuse(asker, err)
	}
}

var broadcastErrorCodes = map[*session.Refusal]string{
	session.ErrPayloadSize:   "payload_size_exceeded",
	session.ErrWriteDenied:   "unauthorized",
	session.ErrPersistDenied: "persistence_unauthorized",
	session.ErrPersistFailed: "persistence_failed",
	session.ErrPersistTTL:    "invalid_persist_ttl",
}

func broadcastError(refusal *session.Refusal) string {
	code := cmp.Or(broadcastErrorCodes[refusal], refusal.Code)
	// The limits on messages, bytes and the bus share one code.
	if refusal.Code == session.ErrMessageRate.Code {
		code = "rate_limited"
	}
	return object("error", code, "reason", refusal.Text)
}

func (c *connection) presence(ctx context.Context, join *session.Join, p push) {
	var err error
	switch state := p.payload.Get("payload"); strings.ToLower(p.payload.Get("event").Str) {
	case "untrack":
		join.Untrack()
	case "track":
		if state.Exists() && !state.IsObject() {
			err = session.Invalid("Presence track payload must be a map")
		} else {
			err = join.Track(ctx, []byte(cmp.Or(state.Raw, "{}")))
		}
	default:
		err = session.Invalid("A presence event must be track or untrack")
	}
	if err != nil {
		c.refuse(p.address, err)
	} else {
		c.reply(p.address, "ok", "{}")
	}
}

func (c *connection) refuse(to address, err error) {
	c.reply(to, "error", object("reason", c.handler.sessions.Refuse(err).Text))
}

func (c *connection) reply(to address, status, response string) {
	c.out.SendNow(c.replyFrame(to, status, response))
}

func (c *connection) replyFrame(to address, status, response string) []byte {
	return c.version.frame(to.joinRef, to.ref, to.topic, "phx_reply", `{"status":"`+status+`","response":`+response+`}`)
}
