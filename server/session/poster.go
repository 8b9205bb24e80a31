package session

import (
	"context"
	"errors"

	"pgcast/bridge"
)

// Poster publishes for a client that has joined nothing. It serves one request,
// and asks the database each question once. Calls must not overlap.
type Poster struct {
	manager *Manager
	caller  Caller
	topics  map[bridge.Topic]*posterTerms
}

// Poster returns a poster for one request.
func (m *Manager) Poster(caller Caller) *Poster {
	return &Poster{manager: m, caller: caller, topics: map[bridge.Topic]*posterTerms{}}
}

// Check refuses what Publish would refuse whatever the caller's rights.
func (p *Poster) Check(topic bridge.Topic, b Broadcast) error {
	return errors.Join(p.manager.checkTopic(topic), b.Check())
}

// Admit refuses what Publish would refuse for the caller's rights or the topic's channel.
func (p *Poster) Admit(ctx context.Context, topic bridge.Topic, b *Broadcast) error {
	_, err := p.publisher(topic).admit(ctx, b)
	return err
}

// Publish is like [Join.Publish].
func (p *Poster) Publish(ctx context.Context, topic bridge.Topic, b Broadcast, done func(error)) {
	if err := p.manager.checkTopic(topic); err != nil {
		done(err)
		return
	}
	p.publisher(topic).publish(ctx, b, done)
}

func (p *Poster) publisher(topic bridge.Topic) publisher {
	if p.topics[topic] == nil {
		p.topics[topic] = &posterTerms{poster: p, topic: topic}
	}
	return publisher{manager: p.manager, topic: topic, sender: p.caller.Identity, terms: p.topics[topic]}
}

type posterTerms struct {
	poster         *Poster
	topic          bridge.Topic
	known, granted right
	channel        bridge.Channel
}

func (t *posterTerms) require(ctx context.Context, write right) error {
	if t.known&write == 0 {
		granted, err := t.poster.manager.allowed(ctx, t.poster.caller, t.topic, write)
		if err != nil {
			return err
		}
		if t.known |= write; granted {
			t.granted |= write
		}
	}
	if t.granted&write == 0 {
		return ErrWriteDenied
	}
	return nil
}

func (t *posterTerms) lookUpChannel(ctx context.Context) (_ bridge.Channel, err error) {
	if t.known&knowsChannel == 0 {
		if t.channel, err = t.poster.manager.channelOf(ctx, t.topic); err == nil {
			t.known |= knowsChannel
		}
	}
	return t.channel, err
}
