package hub

import (
	"context"
	"errors"
	"slices"
	"time"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/cursor"
	"pgcast/bridge/feed"
)

const (
	// maxScreenedPages bounds the search for readable messages among hidden ones. The client can continue it.
	maxScreenedPages = 5
	// maxHistoryBytes ends a page of history, unless the page would be empty.
	maxHistoryBytes = 4 << 20
)

var errPageFull = errors.New("the page is full")

// HistoryPage is a stretch of a private topic's retained messages.
type HistoryPage struct {
	// Messages are in order, oldest first.
	Messages []*bridge.Message
	// Cursor is where the page ends.
	Cursor string
	// Next is where the page before it ends, or empty if there is none.
	Next string
}

// History returns the newest messages that a reader may have, up to the cursor before, or with "" up to the present.
// All pages that follow from one cursor are as of its snapshot, so together with a resume from it they have each message once.
func (h *Hub) History(ctx context.Context, topic bridge.Topic, reader authz.Principal, before string, wanted Replay) (HistoryPage, error) {
	cursors := h.config.Cursors.For(topic.Name, topic.Private)
	var end cursor.Cursor
	var err error
	if before == "" {
		end.Snapshot, err = h.config.History.Snapshot(ctx)
	} else if end, err = cursors.Decode(before); errors.Is(err, cursor.ErrForeign) {
		err = cursor.ErrMalformed // Unlike a resume, this has no place to start afresh from.
	}
	if err != nil {
		return HistoryPage{}, err
	}
	messages, next, err := h.newest(ctx, topic, reader, wanted, end.Snapshot)
	if err != nil {
		return HistoryPage{}, err
	}

	page, size := HistoryPage{Cursor: cursors.Encode(end), Next: next}, 0
	slices.Reverse(messages)
	err = h.config.History.Each(ctx, messages, func(m *bridge.Message) error {
		if size += m.Size(); size > maxHistoryBytes && len(page.Messages) > 0 {
			page.Next = h.cursorUpTo(topic, m.Seq, end.Snapshot)
			return errPageFull
		}
		page.Messages = append(page.Messages, m)
		return nil
	})
	if err != nil && !errors.Is(err, errPageFull) {
		return HistoryPage{}, err
	}
	slices.Reverse(page.Messages)
	return page, nil
}

// newest returns the newest messages of a snapshot that a reader may have, oldest first.
// If there are, or may be, older ones that were wanted too, before is the cursor for [Hub.History].
func (h *Hub) newest(
	ctx context.Context, topic bridge.Topic, reader authz.Principal, wanted Replay, asOf cursor.Snapshot,
) (messages []*bridge.Message, before string, err error) {
	s, err := h.screenFor(ctx, topic, reader)
	if err != nil {
		return nil, "", err
	}
	deadline := time.Now().Add(screeningTime)
	// One message more than is wanted shows whether the limit cuts anything.
	pageRows := wanted.Limit + 1
	for pages := 0; pages < maxScreenedPages && time.Now().Before(deadline); pages++ {
		page, err := h.config.History.Replay(ctx, topic, wanted.Since, pageRows, asOf)
		if err != nil {
			return nil, "", err
		}
		exhausted := len(page) < pageRows
		if !exhausted {
			asOf.Seq, pageRows = page[0].Seq-1, feed.PageRows
		}
		if page, err = s.filter(ctx, page); err != nil {
			return nil, "", err
		}
		messages = append(page, messages...)
		if extra := len(messages) - wanted.Limit; extra > 0 {
			return slices.Clone(messages[extra:]), h.cursorUpTo(topic, messages[extra-1].Seq, asOf), nil
		} else if exhausted {
			return messages, "", nil
		}
	}
	return messages, h.cursorUpTo(topic, asOf.Seq, asOf), nil
}

// cursorUpTo returns a cursor for the rows of a snapshot up to a seq. It names no row, so a resume from it is a gap.
func (h *Hub) cursorUpTo(topic bridge.Topic, seq int64, of cursor.Snapshot) string {
	return h.config.Cursors.For(topic.Name, topic.Private).Encode(cursor.At(cursor.Snapshot{Seq: seq, Visibility: of.Visibility}))
}
