package authz

import (
	"context"
	"sync"

	"pgcast/bridge"
)

// Source gives the answers that a [Cache] keeps. An [Authorizer] is one.
type Source interface {
	Allowed(ctx context.Context, who Principal, topic bridge.Topic, wanted Permission) (bool, error)
	Channel(ctx context.Context, topic bridge.Topic) (Channel, error)
}

// Cache keeps what the database has said of one principal on one topic. It never forgets:
// after a revocation or a new token its owner makes a new one, so an answer that arrives
// late lands in a cache that is no longer used.
type Cache struct {
	source Source
	who    Principal
	topic  bridge.Topic

	// mu is not held while the source is asked.
	mu             sync.Mutex
	known, granted Permission
	channel        *Channel
}

// NewCache returns an empty cache.
func NewCache(source Source, who Principal, topic bridge.Topic) *Cache {
	return &Cache{source: source, who: who, topic: topic}
}

// Allowed asks the source for one permission, unless it has answered before.
func (c *Cache) Allowed(ctx context.Context, wanted Permission) (bool, error) {
	c.mu.Lock()
	known, granted := c.known&wanted != 0, c.granted&wanted != 0
	c.mu.Unlock()
	if known {
		return granted, nil
	}
	granted, err := c.source.Allowed(ctx, c.who, c.topic, wanted)
	if err != nil {
		return false, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known |= wanted
	c.granted &^= wanted
	if granted {
		c.granted |= wanted
	}
	return granted, nil
}

// Channel asks the source for the topic's channel, unless it has answered before.
func (c *Cache) Channel(ctx context.Context) (Channel, error) {
	c.mu.Lock()
	known := c.channel
	c.mu.Unlock()
	if known != nil {
		return *known, nil
	}
	channel, err := c.source.Channel(ctx, c.topic)
	if err == nil {
		c.mu.Lock()
		c.channel = &channel
		c.mu.Unlock()
	}
	return channel, err
}
