package tail

import (
	"slices"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
)

// Observer is told what the tail reads. Its methods must not block.
type Observer interface {
	// Idle reports that the observer needs no rows at present. While all are idle, the tail only takes snapshots.
	Idle() bool
	// Wants reports whether a topic's messages are needed. Payloads that nobody needs are not loaded.
	Wants(topic bridge.Topic) bool
	// Messages takes stored messages, in order and from one goroutine. Those of forwarded
	// NOTIFY channels come from another goroutine, and always one to a call.
	Messages(messages []*bridge.Message)
	// Revoked takes a revocation, in order with the stored messages.
	Revoked(revocation Revocation)
	// Missed says that messages to the topics that match may have been lost.
	Missed(match func(bridge.Topic) bool, reason error)
	// Reached says that every row up to a snapshot has been passed on.
	Reached(progress Progress)
	// Topics lists those whose messages are needed.
	Topics() []bridge.Topic
	// Split returns an observer for the present subscriptions to some topics, or nil if there are none. Until merge
	// is called, they get stored messages through that observer alone, which is behind this one.
	Split(topics []bridge.Topic) (part Observer, merge func())
}

// Progress describes one successful poll.
type Progress struct {
	// Whoever reads rows no further than Snapshot cannot get ahead of a revocation.
	Snapshot cursor.Snapshot
	// Advanced is true if there may be new rows: the sequence has moved, or a transaction has ended.
	Advanced bool
	// Tables had rows captured since the last poll. They are known only while some observer is not idle.
	Tables []string
}

// ProgressFunc is an observer that reads the feed for itself, and only needs to know when.
type ProgressFunc func(Progress)

func (f ProgressFunc) Reached(progress Progress)             { f(progress) }
func (ProgressFunc) Idle() bool                              { return true }
func (ProgressFunc) Wants(bridge.Topic) bool                 { return false }
func (ProgressFunc) Messages([]*bridge.Message)              {}
func (ProgressFunc) Topics() []bridge.Topic                  { return nil }
func (ProgressFunc) Split([]bridge.Topic) (Observer, func()) { return nil, nil }
func (ProgressFunc) Revoked(Revocation)                      {}
func (ProgressFunc) Missed(func(bridge.Topic) bool, error)   {}

type observers []Observer

func (all observers) idle() bool {
	return !slices.ContainsFunc(all, func(o Observer) bool { return !o.Idle() })
}

func (all observers) want(topic bridge.Topic) bool {
	return slices.ContainsFunc(all, func(o Observer) bool { return o.Wants(topic) })
}

func (all observers) messages(messages []*bridge.Message) {
	for _, o := range all {
		o.Messages(messages)
	}
}

func (all observers) topics() (topics []bridge.Topic) {
	for _, o := range all {
		topics = append(topics, o.Topics()...)
	}
	return topics
}

func (all observers) reached(progress Progress) {
	for _, o := range all {
		o.Reached(progress)
	}
}

func (all observers) missed(match func(bridge.Topic) bool, reason error) {
	for _, o := range all {
		o.Missed(match, reason)
	}
}
