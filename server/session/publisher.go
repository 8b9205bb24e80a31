package session

import (
	"context"
	"errors"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/internal/budget"
)

// Publisher publishes for a client that has joined nothing. It serves one request,
// and asks the database about each topic once. Calls must not overlap.
type Publisher struct {
	manager     *Manager
	caller      Caller
	account     *budget.Account
	permissions map[bridge.Topic]*authz.Cache
}

// Publisher returns a publisher for one request.
func (m *Manager) Publisher(caller Caller, account *budget.Account) *Publisher {
	return &Publisher{manager: m, caller: caller, account: account, permissions: map[bridge.Topic]*authz.Cache{}}
}

// Check refuses what Publish would refuse whatever the caller's permissions.
func (p *Publisher) Check(topic bridge.Topic, b Broadcast) error {
	return errors.Join(p.manager.checkTopic(topic), b.Check())
}

// Admit refuses what Publish would refuse for the caller's permissions or the topic's channel.
func (p *Publisher) Admit(ctx context.Context, topic bridge.Topic, b *Broadcast) error {
	_, err := p.forTopic(topic).admit(ctx, b)
	return err
}

// Publish is like [Join.Publish].
func (p *Publisher) Publish(ctx context.Context, topic bridge.Topic, b Broadcast, done func(error)) {
	if err := p.manager.checkTopic(topic); err != nil {
		done(err)
		return
	}
	p.forTopic(topic).publish(ctx, b, done)
}

func (p *Publisher) forTopic(topic bridge.Topic) topicPublisher {
	if p.permissions[topic] == nil {
		p.permissions[topic] = authz.NewCache(p.manager.services.Permissions, p.caller.principal(), topic)
	}
	return topicPublisher{manager: p.manager, topic: topic, sender: p.caller.Identity, permissions: p.permissions[topic], account: p.account}
}
