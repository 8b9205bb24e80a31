package store

import (
	"context"
	"time"

	"pgcast/bridge"
	"pgcast/internal/fair"
)

const (
	// One sender may have this much in the store's queue, however many connections it uses.
	quotaBytes    = 4 << 20
	quotaMessages = 1024
	// quotaTimeout is how long a sender waits for its earlier messages to be stored.
	quotaTimeout = 2 * time.Second
)

// senderOf is whose quota a message counts against. The application's own servers share one.
func senderOf(m *bridge.Message) fair.Sender {
	if !m.FromClient {
		return fair.Sender{Trusted: true}
	}
	return fair.Sender{Subject: m.Sender}
}

// weightOf has a minimum, so that one counter limits both bytes and messages, and a maximum, so that any message fits.
func weightOf(m *bridge.Message) int {
	return min(max(m.Size(), quotaBytes/quotaMessages), quotaBytes)
}

// acquireQuota waits for capacity in the sender's quota, and gives up with [bridge.ErrBusy].
func (s *Store) acquireQuota(m *bridge.Message) error {
	ctx, cancel := context.WithTimeout(context.Background(), quotaTimeout)
	defer cancel()
	if s.quotas.Acquire(ctx, senderOf(m), weightOf(m)) != nil {
		return bridge.ErrBusy
	}
	return nil
}

func (s *Store) releaseQuota(m *bridge.Message) { s.quotas.Release(senderOf(m), weightOf(m)) }
