package session

import (
	"context"
	"time"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/hub"
)

// Client is a protocol's side of a join. Its methods must not block, or call the join.
type Client interface {
	// Accepted acknowledges the join. It comes before any message.
	Accepted(start hub.Start)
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
	// Slot tells apart several joins of one topic name in a session. Most clients have only slot 0.
	Slot int
	// Token takes the place of the connection's credential.
	Token string
	// AwaitsToken keeps the join for [Config.TokenGrace] after its token has expired, for a late [Join.Refresh].
	AwaitsToken bool
	Past        hub.Past
	// Self echoes the client's own broadcasts to it.
	Self bool
	// Presence asks for the topic's members. PresenceKey is the client's own key among them.
	Presence    bool
	PresenceKey string
	Changes     *ChangesRequest
}

// Join joins a topic in place of any earlier join of its name and slot. Calls must not overlap.
func (s *Session) Join(ctx context.Context, request Request, client Client) (*Join, error) {
	if earlier := s.JoinedIn(request.Slot, request.Topic.Name); earlier != nil {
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
		client: client, out: s.out, session: s, topic: request.Topic, slot: uint8(request.Slot), awaitsToken: request.AwaitsToken,
		self: request.Self, resume: request.Past.Resume, presenceKey: request.PresenceKey, changesRequest: request.Changes,
		candidate: identity, wanted: authz.ReadBroadcast,
	}
	j.identity.Store(identity)
	if request.Presence || !j.topic.Private {
		j.wanted |= authz.ReadPresence
	}
	if err := j.admit(ctx, &request); err != nil {
		j.end()
		return nil, err
	}
	// Subscribing comes before the check, so that no revocation can fall between the two.
	if j.subscription, err = s.manager.services.Hub.Subscribe(ctx, j.topic, sink{j}); err != nil {
		j.end()
		return nil, err
	}
	if request.Presence {
		j.subscription.AwaitMembers()
	}
	if err := j.start(ctx, request.Past); err != nil {
		j.Leave()
		return nil, err
	}
	j.schedule()
	if request.Presence {
		j.subscription.SendMembers()
	}
	return j, nil
}

// JoinOnce is Join, except that it keeps and returns an earlier join of the same name.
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
		return errTooManyTopics.withLimit(s.manager.config.MaxTopics)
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

func (j *Join) start(ctx context.Context, past hub.Past) error {
	if err := j.checkReads(ctx, nil); err != nil {
		return err
	}
	announceChanges, err := j.followChanges(ctx)
	if err != nil {
		return err
	}
	if j.view().reads&authz.ReadBroadcast == 0 {
		past.After, past.Replay = "", nil
	}
	if past != (hub.Past{}) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, databaseTimeout)
		defer cancel()
		past.Reader = j.principal()
		ctx = j.session.manager.services.Quotas.Payer(past.Reader.Sender()).Attach(ctx)
	}
	start, err := j.subscription.Start(ctx, past)
	if err != nil {
		return err
	}
	return j.accept(func() {
		j.client.Accepted(start)
		announceChanges()
	})
}

// Client returns the protocol's side of the join.
func (j *Join) Client() Client { return j.client }

// Leave ends the join because the client asks to.
func (j *Join) Leave() {
	j.end()
	j.release()
}

// End ends the join and tells the client why.
func (j *Join) End(reason error) {
	if j.end() {
		j.release()
		j.client.Ended(j.session.manager.Refuse(reason))
	}
}

// release frees what an ended join holds elsewhere. It may be called more than once.
func (j *Join) release() {
	j.setChanges(nil)
	j.subscription.Close()
	j.session.remove(j)
}

// WhenLive calls tell once the database is being read, or with false if that takes longer than timeout.
func (j *Join) WhenLive(timeout time.Duration, tell func(live bool)) {
	const pause = 250 * time.Millisecond
	switch live := j.session.manager.services.Health() == nil; {
	case !j.isAccepted():
	case live || timeout <= 0:
		tell(live)
	default:
		time.AfterFunc(pause, func() { j.session.out.Guard(func() { j.WhenLive(timeout-pause, tell) }) })
	}
}

// Sync calls tell, a little later, with whether a transaction has ended and all of its messages were sent to the client.
// It makes the node read the database, as a resume does, and so counts against the limit on joins.
func (j *Join) Sync(xid int64, tell func(ended bool)) error {
	if !j.session.joinRate.Allow() {
		return errJoinRate
	}
	j.subscription.Sync(xid, tell)
	return nil
}
