package hub

import (
	"pgcast/bridge"
	"pgcast/bridge/feed"
)

// counted is what a subscription has put on its connection's account. The follower's lock guards it.
type counted struct {
	// held covers the held messages, and those that were taken last and may still be on their way.
	held int32
	// page covers the rows that were read from the table for it.
	page int32
	// parked covers the parked messages.
	parked int32
}

// recount changes one of the subscription's counts. The caller holds the follower's lock.
func (s *Subscription) recount(count *int32, bytes int) {
	if s.follower.closed {
		bytes = 0
	}
	if change := bytes - int(*count); change != 0 {
		s.sink.Account().Add(change)
		*count = int32(bytes)
	}
}

// countPage says how much memory the subscription's catch-up holds now.
func (s *Subscription) countPage(bytes int) {
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	s.recount(&s.counted.page, bytes)
}

// uncount releases all that a closed subscription has counted.
func (s *Subscription) uncount() {
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	s.sink.Account().Add(-int(s.counted.held + s.counted.page + s.counted.parked))
	s.counted, s.parked = counted{}, nil
}

// sizeOf is about how much memory some rows hold, and how much more while their large payloads are being loaded.
func sizeOf(messages []*bridge.Message) (now, loading int) {
	for _, m := range messages {
		if now += m.Size(); m.Payload == nil {
			loading = feed.BytesPerLoad
		}
	}
	return now, loading
}
