package hub

import (
	"context"
	"fmt"
	"slices"
	"time"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/feed"
)

// screeningTime is how long a request goes on reading further pages to find what its client may have.
const screeningTime = 2 * time.Second

var errHidden = fmt.Errorf("a policy or an erasure hides a message that was missed: %w", bridge.ErrGap)

// screen takes out of a topic's past what one client must not get: messages that were erased,
// and those that its role could not SELECT. A nil screen passes everything.
type screen struct {
	// policies is nil if they treat all of the topic's rows alike.
	policies *authz.RowFilter
	reader   authz.Principal
	// gapReported is true if the client knows that messages are left out.
	gapReported bool
}

func (h *Hub) screenFor(ctx context.Context, topic bridge.Topic, reader authz.Principal) (*screen, error) {
	switch restricted, err := h.config.History.Restrictions(ctx, topic, reader.Role); {
	case err != nil:
		return nil, err
	case restricted.ByPolicy && topic.Private:
		return &screen{policies: h.config.Policies, reader: reader}, nil
	case restricted.ByErasure:
		return &screen{}, nil
	default:
		return nil, nil //nolint:nilnil // A nil screen is a usable one.
	}
}

// filter may overwrite messages.
func (s *screen) filter(ctx context.Context, messages []*bridge.Message) ([]*bridge.Message, error) {
	if s == nil {
		return messages, nil
	}
	messages = slices.DeleteFunc(messages, func(m *bridge.Message) bool { return m.Origin == bridge.OriginErased })
	if s.policies == nil {
		return messages, nil
	}
	return s.policies.Readable(ctx, s.reader, messages)
}

// filterMissed is filter for a resume, which must never leave out a message without saying so. If the client has not
// been told of a gap, its subscription fails before this page. Its next resume then starts with the page, and reports one.
func (s *screen) filterMissed(ctx context.Context, messages []*bridge.Message) ([]*bridge.Message, error) {
	missed := len(messages)
	passed, err := s.filter(ctx, messages)
	if err == nil && len(passed) < missed && !s.gapReported {
		return nil, errHidden
	}
	return passed, err
}

// screenResume looks ahead through a resume's backlog, so that the join's reply can report a gap
// if the client will not get all of it. The backlog gets a screen unless all of it is known to pass.
func (b *backlog) screenResume(ctx context.Context, reader authz.Principal, start *Start) error {
	h, topic := b.s.hub, b.s.room.topic
	s, err := h.screenFor(ctx, topic, reader)
	if s == nil {
		return err
	}
	deadline := time.Now().Add(screeningTime)
	for page := (feed.Page{Next: b.from}); !start.Gap && time.Now().Before(deadline); {
		if page, err = h.config.History.Read(ctx, page.Next, *b.to, feed.Selection{Topic: &topic}); err != nil {
			return err
		}
		passed, err := s.filter(ctx, page.Messages)
		if start.Gap = len(passed) < len(page.Messages); err != nil || (page.Last && !start.Gap) {
			return err
		}
	}
	s.gapReported, b.screen = start.Gap, s
	return nil
}
