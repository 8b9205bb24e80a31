package phoenix

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"pgcast/bridge"
	"pgcast/bridge/hub"
	"pgcast/server/session"
)

const (
	// refusalDelay slows a client that answers each refusal with another join. Nothing else on the socket waits.
	refusalDelay = 500 * time.Millisecond
	// liveTimeout is how long replication_ready waits for the database.
	liveTimeout = 60 * time.Second
)

// channel is the protocol's side of a join.
type channel struct {
	address
	encoding *encoding
	conn     *connection
	ack      bool
	changes  *rowChanges
}

func (c *connection) join(ctx context.Context, p push, name string, slot int) {
	config := p.payload.Get("config")
	broadcast := config.Get("broadcast")
	ch := &channel{address: p.address, encoding: &c.handler.plain[c.version], conn: c, ack: flag(broadcast.Get("ack"))}
	request := session.Request{
		Topic:       bridge.Topic{Name: name, Private: flag(config.Get("private"))},
		Slot:        slot,
		Token:       p.payload.Get("access_token").Str,
		Self:        flag(broadcast.Get("self")),
		Presence:    wantsPresence(config.Get("presence")),
		PresenceKey: strings.Clone(presenceKey(config.Get("presence.key"))), // The copy keeps the join from holding its whole frame.
	}
	if alias := p.payload.Get("user_token").Str; alias != "" {
		request.Token = alias
	}

	var join *session.Join
	var err error
	if request.Past, err = pastOf(broadcast); request.Past.Resume {
		ch.encoding = &c.handler.resuming[c.version]
	}
	// A client that resumes is told at once that its token has expired, since it loses nothing by joining again.
	request.AwaitsToken = !request.Past.Resume
	if slot >= slots || (slot > 0 && ch.encoding != &c.handler.resuming[v2]) {
		err = errSlot
	} else if slot > 0 {
		ch.encoding = &c.handler.slotted[slot]
	}
	if err == nil {
		request.Changes, err = ch.askForChanges(p.payload, request.Topic.Name)
	}
	if err == nil {
		join, err = c.session.Join(ctx, request, ch)
	}
	if err != nil {
		c.refuseJoin(p.address, joinError(err), request.Past.Resume)
		return
	}
	if flag(broadcast.Get("replication_ready")) {
		join.WhenLive(liveTimeout, func(live bool) {
			if live {
				ch.system("system", "ok", "Replication connection established")
			} else {
				join.End(session.ErrNotLive)
			}
		})
	}
}

// wantsPresence is true unless presence is left out or turned off: older clients have no "enabled", and always expect the members.
func wantsPresence(presence gjson.Result) bool {
	enabled := presence.Get("enabled")
	return flag(enabled) || (presence.IsObject() && !enabled.Exists())
}

func presenceKey(value gjson.Result) string {
	if value.Type == gjson.Number {
		return value.Raw
	}
	return value.Str
}

func pastOf(broadcast gjson.Result) (hub.Past, error) {
	resume, replay := broadcast.Get("resume"), broadcast.Get("replay")
	past := hub.Past{Resume: resume.IsObject() || flag(resume), After: resume.Get("after").String(), Commits: flag(resume.Get("commits"))}
	if !replay.IsObject() {
		return past, nil
	}
	since, sinceOK := integer(replay.Get("since"))
	limit, limitOK := int64(session.DefaultReplayMessages), true
	if given := replay.Get("limit"); given.Type != gjson.Null {
		limit, limitOK = integer(given)
	}
	if !sinceOK || !limitOK {
		return past, session.ErrReplayParams
	}
	past.Replay = &hub.Replay{Since: time.UnixMilli(max(since, 0)), Limit: int(limit)}
	return past, nil
}

// refuseJoin gives a client that resumes the status too, so that it knows whether to retry.
func (c *connection) refuseJoin(to address, err error, resumes bool) {
	topic := strings.Clone(to.topic[:min(len(to.topic), bridge.MaxNameBytes)])
	refusal := c.handler.sessions.Refuse(err)
	c.handler.sessions.Warn("refused a join", "topic", topic, "reason", err)
	response := object("reason", refusal.Error())
	if resumes {
		response = `{"status":` + strconv.Itoa(refusal.Status) + "," + response[1:]
	} else if helpedByReconnecting(refusal) {
		c.awaitRejoin(to.topic)
	}
	frame := c.replyFrame(to, "error", response)
	// A second refusal of the same topic is delayed. Only one reply at a time is: a client
	// that does not wait for it meets the rate limit instead.
	last, now := cmp.Or(c.lastRefusal, new(refusedJoin)), time.Now()
	switch since := now.Sub(last.sent); {
	case since < 0:
		c.out.SendNow(frame)
	case since < refusalDelay && last.topic == topic:
		last.sent = now.Add(refusalDelay)
		time.AfterFunc(refusalDelay, func() { c.out.SendNow(frame) })
	default:
		c.lastRefusal = &refusedJoin{topic, now}
		c.out.SendNow(frame)
	}
}

// Accepted replies to the join. Swift's and Kotlin's clients wait for a reply that has postgres_changes.
func (ch *channel) Accepted(start hub.Start) {
	response := `{"postgres_changes":[` + ch.changes.takeEcho() + `]`
	if ch.encoding.resumes() {
		response += `,"cursor":"` + start.Cursor + `","gap":` + strconv.FormatBool(start.Gap)
	}
	if start.Before != "" {
		response += `,"replay":{"truncated":true,"before":"` + start.Before + `"}`
	} else if start.Replays {
		response += `,"replay":{"truncated":false,"before":null}`
	}
	ch.conn.reply(ch.address, "ok", response+"}")
}

// Frame returns the shared frame, unless the message is for this join alone.
func (ch *channel) Frame(m *bridge.Message) []byte {
	if m.Replayed || (m.Presence != nil && m.Presence.Snapshot) {
		return ch.encoding.encodeFor(ch.joinRef, m)
	}
	if len(m.Payload) > maxSlotSharedBytes && ch.encoding.prefix != topicPrefix {
		return ch.encoding.encode(m)
	}
	frame := m.Encoded(ch.encoding.shared)
	if frame == nil {
		ch.conn.handler.sessions.Warn("a binary message needs vsn 2.0.0, and a topic and event of at most 255 bytes; a subscriber did not get it",
			"topic", m.Topic.Name)
	}
	return frame
}

// Checkpoint sends the event pgcast:cursor.
func (ch *channel) Checkpoint(cursor string) {
	ch.conn.out.Send(ch.conn.version.checkpoint(ch.joinRef, ch.topic, cursor))
}

// Ended uses phx_error for a temporary failure, since clients rejoin after that, but never after phx_close.
func (ch *channel) Ended(reason *session.Refusal) {
	if !reason.Temporary() {
		ch.system("system", "error", reason.Text)
		ch.close("phx_close", "{}")
		return
	}
	if !ch.encoding.resumes() {
		ch.conn.awaitRejoin(ch.topic)
	}
	ch.close("phx_error", broadcastError(reason))
}

func (ch *channel) close(event, payload string) {
	ch.conn.out.SendNow(ch.conn.version.frame(ch.joinRef, ch.joinRef, ch.topic, event, payload))
}

func (ch *channel) system(extension, status, message string) {
	ch.push("system", object("extension", extension, "status", status, "message", message, "channel", ch.topic[len(ch.encoding.prefix):]))
}

// pushError reports an error that the protocol has no reply for, in an event that stock clients ignore or log.
func (ch *channel) pushError(reason *session.Refusal) {
	ch.push("pgcast:error", broadcastError(reason))
}

func (ch *channel) push(event, payload string) {
	ch.conn.out.SendNow(ch.conn.version.frame(ch.joinRef, noRef, ch.topic, event, payload))
}
