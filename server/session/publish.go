package session

import (
	"context"
	"errors"
	"time"

	"pgcast/bridge"
)

// Broadcast is a message from a client.
type Broadcast struct {
	Event string
	// Payload must have passed [CheckJSON] unless Binary is set.
	Payload []byte
	Binary  bool
	// ID and Envelope are as in [bridge.Message].
	ID       string
	Envelope []byte
	// PersistSeconds, if not 0, asks to have the message stored for replay that long.
	PersistSeconds int
}

// Check refuses a broadcast that is past a limit.
func (b *Broadcast) Check() error {
	switch {
	case max(len(b.Payload), len(b.Envelope)) > bridge.MaxPayloadBytes:
		return ErrPayloadSize
	case b.PersistSeconds < 0 || b.PersistSeconds > MaxPersistSeconds:
		return ErrPersistTTL
	}
	return errors.Join(checkName("event", b.Event), checkName("id", b.ID))
}

// Publish sends a broadcast to the join's topic. It calls done, which must not
// block, when the outcome is known: for a stored message, after its commit.
func (j *Join) Publish(ctx context.Context, b Broadcast, done func(error)) {
	if !j.session.messageRate.Allow() {
		done(ErrMessageRate)
		return
	}
	p := publisher{manager: j.session.manager, topic: j.topic, subject: j.caller().Subject, require: j.require}
	if !j.self {
		p.origin = j.subscription.Origin()
	}
	p.publish(ctx, b, done)
}

// Poster publishes for a client that has joined nothing. It serves one request, and probes each right once.
type Poster struct {
	manager *Manager
	caller  Caller
	answers map[posterRight]bool
}

type posterRight struct {
	topic string
	right right
}

// Poster returns a poster for one request.
func (m *Manager) Poster(caller Caller) *Poster { return &Poster{manager: m, caller: caller} }

// Check refuses what Publish would refuse whatever the caller's rights.
func (p *Poster) Check(topic bridge.Topic, b Broadcast) error {
	return errors.Join(p.manager.checkTopic(topic), b.Check())
}

// Publish is like [Join.Publish]. Calls must not overlap.
func (p *Poster) Publish(ctx context.Context, topic bridge.Topic, b Broadcast, done func(error)) {
	if err := p.manager.checkTopic(topic); err != nil {
		done(err)
		return
	}
	require := func(ctx context.Context, write right) error {
		key := posterRight{topic.Name, write}
		granted, known := p.answers[key]
		if !known || !topic.Private {
			var err error
			if granted, err = p.manager.allowed(ctx, p.caller, topic, write); err != nil {
				return err
			}
			p.remember(topic, key, granted)
		}
		if !granted {
			return ErrWriteDenied
		}
		return nil
	}
	publisher{manager: p.manager, topic: topic, subject: p.caller.Subject, require: require}.publish(ctx, b, done)
}

func (p *Poster) remember(topic bridge.Topic, key posterRight, granted bool) {
	if !topic.Private {
		return
	}
	if p.answers == nil {
		p.answers = map[posterRight]bool{}
	}
	p.answers[key] = granted
}

// publisher is the one path that clients' messages take.
type publisher struct {
	manager *Manager
	topic   bridge.Topic
	subject string
	origin  int64
	require func(context.Context, right) error
}

func (p publisher) publish(ctx context.Context, b Broadcast, done func(error)) {
	err := b.Check()
	if err == nil {
		err = p.require(ctx, writeBroadcast)
	}
	if err != nil {
		p.manager.Warn("refused a broadcast", "topic", p.topic.Name, "private", p.topic.Private, "reason", err)
		done(err)
		return
	}
	m := &bridge.Message{
		Topic: p.topic, Event: b.Event, Payload: b.Payload, Binary: b.Binary, ID: b.ID, Envelope: b.Envelope,
		FromClient: true, Sender: p.subject, Origin: p.origin,
	}
	if b.PersistSeconds == 0 {
		p.manager.bridge.Publish(m)
		done(nil)
		return
	}

	// A message that cannot be stored is still delivered, unless it may have been stored after all.
	stored := func(err error) {
		switch {
		case err == nil, errors.Is(err, bridge.ErrUncertain):
			done(err)
		case errors.Is(err, ErrWriteDenied):
			p.manager.bridge.Publish(m)
			done(ErrPersistDenied)
		default:
			p.manager.Warn("could not store a client's message", "topic", p.topic.Name, "error", err)
			p.manager.bridge.Publish(m)
			done(ErrPersistFailed)
		}
	}
	if err := p.require(ctx, writePersistence); err != nil {
		stored(err)
		return
	}
	p.store(m, time.Duration(b.PersistSeconds)*time.Second, stored)
}

func (p publisher) store(m *bridge.Message, lifetime time.Duration, done func(error)) {
	if !m.Binary {
		if _, printed := measureJSON(m.Payload); printed > bridge.MaxPayloadBytes {
			done(ErrPayloadSize)
			return
		}
	}
	p.manager.bridge.Store(m, lifetime, done)
}
