package hub

import (
	"context"
	"errors"
	"time"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/cursor"
	"pgcast/bridge/feed"
)

// Past says what a new subscription wants besides new messages.
type Past struct {
	// Resume asks for a cursor to start from, and with After for what followed that cursor.
	Resume bool
	After  string
	// Commits asks for a [bridge.KindCommit] after the past, and after each later read that has messages.
	Commits bool
	// Replay asks for the newest messages. A usable After takes its place.
	Replay *Replay
	// Reader is whose policies decide which of the past messages come.
	Reader authz.Principal
}

// Replay selects up to Limit of a private topic's messages, from Since on.
type Replay struct {
	Since time.Time
	Limit int
}

func (p Past) wanted() bool { return p.Resume || p.Replay != nil }

// Start tells a resuming subscriber where its messages begin.
type Start struct {
	Cursor string
	// Gap is true if some messages after the subscriber's own cursor will not come.
	Gap bool
	// Replays is true if a replay was made. If that was cut, Before is the cursor for the older messages.
	Replays bool
	Before  string
}

// findStart returns where the subscriber's messages begin, and a backlog if that is in the past.
func (s *Subscription) findStart(ctx context.Context, past Past) (start Start, pending *backlog, err error) {
	if !past.wanted() {
		return start, nil, nil
	}
	if past.Commits {
		s.wantsCommits.Store(true)
		s.room.wantsCommits.Store(true)
	}
	history, cursors := s.hub.config.History, s.cursors()
	var from cursor.Cursor
	if past.After != "" {
		from, err = cursors.Decode(past.After)
		if start.Gap = errors.Is(err, cursor.ErrForeign); err != nil && !start.Gap {
			return start, nil, err
		}
	}
	resuming := past.After != "" && !start.Gap
	if resuming {
		if err := history.ReviewWatches(ctx, s.room.topic); err != nil {
			return start, nil, err
		}
	}
	snapshot, err := s.holdFromNextSnapshot(ctx)
	if err != nil {
		return start, nil, err
	}

	if resuming {
		err := history.CheckResume(ctx, s.room.topic, from, snapshot)
		if start.Gap = errors.Is(err, bridge.ErrGap); !start.Gap {
			allowed := feed.PublicStart{From: from}
			if err == nil && !s.room.topic.Private {
				allowed, err = history.LimitPublic(ctx, s.room.topic, from, snapshot)
			}
			start = Start{Cursor: cursors.Encode(allowed.From), Gap: allowed.Cut}
			pending = &backlog{s: s, from: allowed.From, to: &snapshot, notBefore: allowed.NotBefore}
			if err == nil {
				err = pending.screenResume(ctx, past.Reader, &start)
			}
			return start, pending, err
		}
	}

	start.Cursor = cursors.Encode(cursor.At(snapshot))
	if past.Replay == nil && !past.Commits {
		return start, nil, nil
	}
	var replayed []*bridge.Message
	if start.Replays = past.Replay != nil; start.Replays {
		replayed, start.Before, err = s.hub.newest(ctx, s.room.topic, past.Reader, *past.Replay, snapshot)
	}
	if len(replayed) > 0 {
		replayed[0].Before = start.Before
	}
	return start, &backlog{s: s, replayed: replayed, from: cursor.At(snapshot), to: &snapshot}, err
}

// hasPlace reports whether the subscription has taken the snapshot that its messages follow.
func (s *Subscription) hasPlace() (has bool) {
	s.follower.IfOpen(func() { has = s.mode != skipping || s.heldBytes > 0 })
	return has
}
