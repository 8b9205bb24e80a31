package session

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"pgcast/bridge"
	"pgcast/bridge/changes"
	"pgcast/server/auth"
)

// Client is a protocol's side of a join. Its methods must not block.
type Client interface {
	// Accepted acknowledges the join. It comes before any message.
	Accepted(start bridge.Start)
	// Frame returns a message as the client wants it, or nil if it cannot have it.
	Frame(m *bridge.Message) []byte
	// Checkpoint gives a resuming client a newer cursor.
	Checkpoint(cursor string)
	// Ended says that the server has ended the join.
	Ended(reason *Refusal)
}

// Request asks to join a topic.
type Request struct {
	Topic bridge.Topic
	// Token takes the place of the connection's credential.
	Token string
	Past  bridge.Past
	// Self echoes the client's own broadcasts to it.
	Self bool
	// Presence asks for the topic's members. PresenceKey is the client's own key among them.
	Presence    bool
	PresenceKey string
	Changes     *ChangesRequest
}

// Join is a session's membership of one topic.
type Join struct {
	// openUntil is the epoch millisecond at which messages stop: when the token
	// expires, or 0 while a revocation is unanswered. It and reads are all that delivery needs.
	openUntil atomic.Int64
	reads     atomic.Uint32
	client    Client
	session   *Session

	topic        bridge.Topic
	subscription *bridge.Subscription
	self, resume bool
	presenceKey  string
	tracked      atomic.Bool
	// awaitsMembers is set until a client that asked for the members, or may newly see them, has them.
	// Earlier changes are part of that list.
	awaitsMembers atomic.Bool

	changesRequest *ChangesRequest
	changes        atomic.Pointer[changes.Subscription]

	// checking is held through a check of the read rights, and the join itself.
	checking sync.Mutex

	// mu may be taken under the bridge's locks, so never call the bridge with it.
	mu       sync.Mutex
	identity *auth.Identity
	// candidate is the identity that is being checked.
	candidate *auth.Identity
	// wanted are the read rights to check; known and granted cache the write rights.
	wanted, known, granted right
	// channel is cached like them, while known has knowsChannel.
	channel bridge.Channel
	// revocations counts those heard of, answered those that the rights reflect.
	revocations, answered int
	answering             bool
	parked                []*bridge.Message
	parkedBytes           int
	reopened              chan struct{}
	ended                 bool
}

// Join joins a topic in place of any earlier join of its name. Calls must not overlap.
func (s *Session) Join(ctx context.Context, request Request, client Client) (*Join, error) {
	if earlier := s.Joined(request.Topic.Name); earlier != nil {
		earlier.Leave()
	}
	if err := s.checkRequest(&request); err != nil {
		return nil, err
	}
	identity, err := s.identify(ctx, request.Token)
	if err != nil {
		return nil, err
	}

	j := &Join{
		client: client, session: s, topic: request.Topic, identity: identity, wanted: readBroadcast,
		self: request.Self, resume: request.Past.Resume, presenceKey: request.PresenceKey, changesRequest: request.Changes,
	}
	if request.Presence || !j.topic.Private {
		j.wanted |= readPresence
	}
	j.awaitsMembers.Store(request.Presence)
	j.checking.Lock()
	defer j.checking.Unlock()
	if j.subscription, err = s.manager.bridge.Subscribe(ctx, j.topic, sink{j}); err != nil {
		return nil, err
	}
	if err := j.start(ctx, request.Past); err != nil {
		j.Leave()
		return nil, err
	}
	if request.Presence {
		j.subscription.SendPresence()
	}
	return j, nil
}

// JoinOnce is Join, except that an earlier join of the name goes on and is returned.
func (s *Session) JoinOnce(ctx context.Context, request Request, client Client) (*Join, error) {
	switch earlier := s.Joined(request.Topic.Name); {
	case earlier == nil:
		return s.Join(ctx, request, client)
	case !s.joinRate.Allow():
		return nil, errJoinRate
	default:
		return earlier, nil
	}
}

func (s *Session) checkRequest(request *Request) error {
	if !s.joinRate.Allow() {
		return errJoinRate
	}
	if s.full() {
		return errTooManyTopics
	}
	if err := s.manager.checkTopic(request.Topic); err != nil {
		return err
	}
	if replay := request.Past.Replay; replay != nil {
		if !request.Topic.Private {
			return errPublicReplay
		}
		replay.Limit = min(max(replay.Limit, 1), maxReplayMessages)
	}
	return checkName("presence key", request.PresenceKey)
}

func (j *Join) start(ctx context.Context, past bridge.Past) error {
	if err := j.checkReads(ctx, nil); err != nil {
		return err
	}
	announceChanges, err := j.followChanges(ctx)
	if err != nil {
		return err
	}
	if !j.may(readBroadcast) {
		past.After, past.Replay = "", nil
	}
	if past != (bridge.Past{}) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, databaseTimeout)
		defer cancel()
	}
	if err := j.subscription.Start(ctx, past, func(start bridge.Start) {
		j.session.add(j)
		j.client.Accepted(start)
		announceChanges()
	}); err != nil {
		return err
	}
	j.schedule()
	return nil
}

// Client returns the protocol's side of the join.
func (j *Join) Client() Client { return j.client }

// Leave ends the join at the client's wish, and reports whether it was still on.
func (j *Join) Leave() bool {
	j.mu.Lock()
	wasOn := !j.ended
	j.ended, j.parked = true, nil
	j.openUntil.Store(0)
	j.mu.Unlock()
	j.stopChanges()
	j.subscription.Close()
	j.session.remove(j)
	return wasOn
}

// End ends the join and tells the client why.
func (j *Join) End(reason error) {
	if j.Leave() {
		j.client.Ended(j.session.manager.Refuse(reason))
	}
}

// WhenLive calls tell once the database is being read, or with false if that takes longer than patience.
func (j *Join) WhenLive(patience time.Duration, tell func(live bool)) {
	const pause = 250 * time.Millisecond
	switch live := j.session.manager.bridge.Health() == nil; {
	case j.session.Joined(j.topic.Name) != j:
	case live || patience <= 0:
		tell(live)
	default:
		time.AfterFunc(pause, func() { j.WhenLive(patience-pause, tell) })
	}
}
