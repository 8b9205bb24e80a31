package session

import (
	"context"
	"errors"
	"time"

	"pgcast/bridge"
	"pgcast/server/auth"
)

// Publish sends a broadcast to the join's topic. It calls done, which must not
// block, when the outcome is known: for a stored message, after its commit.
func (j *Join) Publish(ctx context.Context, b Broadcast, done func(error)) {
	if !j.session.messageRate.Allow() {
		done(ErrMessageRate)
		return
	}
	p := publisher{manager: j.session.manager, topic: j.topic, sender: j.caller().Identity, terms: j}
	if !j.self {
		p.origin = j.subscription.Origin()
	}
	p.publish(ctx, b, done)
}

// terms are what the database says of one client's messages to one topic.
type terms interface {
	require(ctx context.Context, write right) error
	lookUpChannel(ctx context.Context) (bridge.Channel, error)
}

// publisher is the one path that clients' messages take.
type publisher struct {
	terms
	manager *Manager
	topic   bridge.Topic
	sender  *auth.Identity
	origin  int64
}

// admit asks for the right first, so that a stranger learns nothing of the channel.
func (p publisher) admit(ctx context.Context, b *Broadcast) (bridge.Channel, error) {
	if err := b.Check(); err != nil {
		return bridge.Channel{}, err
	}
	if err := p.require(ctx, writeBroadcast); err != nil {
		return bridge.Channel{}, err
	}
	channel, err := p.lookUpChannel(ctx)
	if err != nil {
		return channel, err
	}
	return channel, b.fits(channel)
}

func (p publisher) publish(ctx context.Context, b Broadcast, done func(error)) {
	channel, err := p.admit(ctx, &b)
	switch {
	case err != nil:
		p.manager.Warn("refused a broadcast", "topic", p.topic.Name, "private", p.topic.Private, "reason", err)
		done(err)
	case channel.Store:
		p.store(&b, done)
	case b.PersistSeconds != 0:
		p.persist(ctx, b, done)
	default:
		p.manager.bridge.Publish(p.message(&b))
		done(nil)
	}
}

// message takes the sender from the credential alone. The secret key speaks for the application, as SQL does.
func (p publisher) message(b *Broadcast) *bridge.Message {
	return &bridge.Message{
		Topic: p.topic, Event: b.Event, Payload: b.Payload, Binary: b.Binary, ID: b.ID, Envelope: b.Envelope,
		FromClient: p.sender.Role != auth.RoleService, Sender: p.sender.Subject, Origin: p.origin,
	}
}

// store leaves delivery to the reader, so a message that is not stored reaches nobody.
func (p publisher) store(b *Broadcast, done func(error)) {
	m := p.message(b)
	m.Payload, m.Envelope = b.asStored().payload, nil
	if b.asStored().maxExponent > maxStoredExponent {
		done(errUnstorable)
		return
	}
	p.manager.bridge.Store(m, time.Duration(b.PersistSeconds)*time.Second, func(err error) {
		if err != nil {
			p.manager.Warn("could not store a client's message", "topic", p.topic.Name, "error", err)
		}
		if errors.Is(err, bridge.ErrUnstorable) {
			err = errUnstorable
		} else if errors.Is(err, bridge.ErrAgainstRule) {
			err = errAgainstRule
		}
		done(err)
	})
}

// persist stores at the client's own wish. What cannot be stored is still
// delivered, unless it may have been stored after all.
func (p publisher) persist(ctx context.Context, b Broadcast, done func(error)) {
	stored := func(err error) {
		if err == nil || errors.Is(err, bridge.ErrUncertain) {
			done(err)
			return
		}
		p.manager.bridge.Publish(p.message(&b))
		if errors.Is(err, ErrWriteDenied) {
			done(ErrPersistDenied)
		} else {
			done(ErrPersistFailed)
		}
	}
	switch err := p.require(ctx, writePersistence); {
	case err != nil:
		stored(err)
	case b.asStored().size > bridge.MaxPayloadBytes:
		stored(ErrPayloadSize)
	default:
		p.store(&b, stored)
	}
}
