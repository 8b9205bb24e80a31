package session

import (
	"context"
	"errors"
	"time"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/store"
	"pgcast/internal/budget"
	"pgcast/server/auth"
)

// Publish sends a broadcast to the join's topic. It calls done, which must not
// block, when the outcome is known: for a stored message, after its commit.
func (j *Join) Publish(ctx context.Context, b Broadcast, done func(error)) {
	if err := j.session.admitMessage(b.size()); err != nil {
		done(err)
		return
	}
	j.publishAdmitted(ctx, b, done)
}

// publishAdmitted is Publish for a broadcast that has been counted against the socket's rates.
func (j *Join) publishAdmitted(ctx context.Context, b Broadcast, done func(error)) {
	identity, permissions, err := j.writer()
	if err != nil {
		done(err)
		return
	}
	p := topicPublisher{manager: j.session.manager, topic: j.topic, sender: identity, permissions: permissions, account: j.out.Account()}
	if !j.self {
		p.origin = j.subscription.Origin()
	}
	p.publish(ctx, b, done)
}

// topicPublisher is the one path that clients' messages take, whether they come from a join or from a request.
type topicPublisher struct {
	manager     *Manager
	topic       bridge.Topic
	sender      *auth.Identity
	permissions *authz.Cache
	account     *budget.Account
	origin      int64
}

// admit checks the permission first, so that a client without it learns nothing about the channel.
func (p topicPublisher) admit(ctx context.Context, b *Broadcast) (authz.Channel, error) {
	if err := b.Check(); err != nil {
		return authz.Channel{}, err
	}
	if err := requireWrite(ctx, p.permissions, authz.WriteBroadcast); err != nil {
		return authz.Channel{}, err
	}
	if p.isClient() && p.manager.services.Watches.Reserves(p.topic, b.Event) {
		return authz.Channel{}, errReservedEvent
	}
	channel, err := p.permissions.Channel(ctx)
	if err != nil {
		return channel, err
	}
	return channel, b.fits(channel)
}

func (p topicPublisher) publish(ctx context.Context, b Broadcast, done func(error)) {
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
		err := p.admitToBus(ctx, &b)
		if err == nil {
			p.broadcast(&b)
		}
		done(err)
	}
}

// isClient is false for service_role, whose messages count as the application's own, like those sent in SQL.
func (p topicPublisher) isClient() bool { return p.sender.Role != auth.RoleService }

// message takes the sender from the credential, so that a client cannot claim to be another.
func (p topicPublisher) message(b *Broadcast) *bridge.Message {
	return &bridge.Message{
		Topic: p.topic, Event: b.Event, Payload: b.Payload, Binary: b.Binary, ID: b.ID, Envelope: b.Envelope,
		FromClient: p.isClient(), Sender: p.sender.Subject, Origin: p.origin,
	}
}

func (p topicPublisher) admitToBus(ctx context.Context, b *Broadcast) error {
	sender := Caller{Identity: p.sender}.principal().Sender()
	return p.manager.admitToBus(ctx, sender, p.topic, len(b.Event)+len(b.ID)+len(b.Payload)+len(b.Envelope))
}

// broadcast delivers a message without storing it.
func (p topicPublisher) broadcast(b *Broadcast) {
	p.manager.services.Metrics.Broadcasts.Inc()
	p.manager.services.Hub.Publish(p.message(b))
}

// store leaves delivery to the tail, so a message that fails to be stored reaches nobody.
func (p topicPublisher) store(b *Broadcast, done func(error)) {
	m := p.message(b)
	m.Payload, m.Envelope = b.asStored().payload, nil
	if b.asStored().maxExponent > maxStoredExponent {
		done(errUnstorable)
		return
	}
	size := m.Size()
	p.account.Add(size)
	p.manager.services.Store.Save(m, time.Duration(b.PersistSeconds)*time.Second, func(err error) {
		p.account.Add(-size)
		if err != nil {
			p.manager.Warn("could not store a client's message", "topic", p.topic.Name, "error", err)
		}
		if errors.Is(err, store.ErrUnstorable) {
			err = errUnstorable
		} else if errors.Is(err, store.ErrAgainstRule) {
			err = errAgainstRule
		}
		done(err)
	})
}

// persist stores a message because its sender asks for that. What cannot be stored is still
// delivered, unless it may have been stored after all.
func (p topicPublisher) persist(ctx context.Context, b Broadcast, done func(error)) {
	// If storing fails, the message goes over the bus instead. Its quota is taken now, since the store's callback must not wait.
	if err := p.admitToBus(ctx, &b); err != nil {
		done(err)
		return
	}
	stored := func(err error) {
		if err == nil || errors.Is(err, store.ErrUncertain) {
			done(err)
			return
		}
		p.broadcast(&b)
		if errors.Is(err, ErrWriteDenied) {
			done(ErrPersistDenied)
		} else {
			done(ErrPersistFailed)
		}
	}
	switch err := requireWrite(ctx, p.permissions, authz.WritePersistence); {
	case err != nil:
		stored(err)
	case b.asStored().size > bridge.MaxPayloadBytes:
		stored(ErrPayloadSize)
	default:
		p.store(&b, stored)
	}
}
