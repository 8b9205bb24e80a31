package session

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/cursor"
	"pgcast/bridge/hub"
	"pgcast/bridge/tail"
	"pgcast/internal/budget"
	"pgcast/internal/fair"
	"pgcast/internal/metrics"
	"pgcast/server/auth"
)

const testSecret = "a-secret-for-tests-of-at-least-32-bytes"

var testTopic = bridge.Topic{Name: "room", Private: true}

// fixture is one session on a real hub, with no database. The test plays the tail, and answers
// each check of a permission when it chooses to. That lets it put events in any order.
type fixture struct {
	hub.Bus
	hub.Tail
	t       *testing.T
	hub     *hub.Hub
	session *Session
	checks  chan check
	memory  *budget.Node
	account *budget.Account

	mu sync.Mutex
	// seen is what the client has been sent.
	seen []string
	// onAccepted runs while the client is told of its join.
	onAccepted func()
}

type check struct {
	subject string
	wanted  authz.Permission
	answer  chan<- answer
}

type answer struct {
	allowed bool
	err     error
}

func withSession(t *testing.T, test func(f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, checks: make(chan check, 10), onAccepted: func() {}}
		f.memory = budget.New(1<<30, 1<<30, nil)
		f.account = f.memory.Open(nil)
		log, counts := slog.New(slog.DiscardHandler), metrics.New()
		tokens, err := auth.New(auth.Config{JWTSecret: testSecret}, log)
		require.NoError(t, err)
		f.hub = hub.New(hub.Config{Tail: f, Bus: f, Metrics: counts})
		defer f.hub.Close()
		manager, err := NewManager(Config{MaxTopics: 10, JoinsPerSecond: 10, MessagesPerSecond: 10, BytesPerSecond: 1000, RecheckInterval: 24 * time.Hour},
			Services{Auth: tokens, Permissions: f, Watches: f, Hub: f.hub, Bus: f, Quotas: fair.NewDatabase(1), Metrics: counts, Log: log})
		require.NoError(t, err)
		defer manager.Close()
		identity, err := tokens.Authenticate(t.Context(), f.token("ann", time.Hour))
		require.NoError(t, err)
		f.session = manager.Open(Caller{Identity: identity}, f)
		opened := f.memory.Held()

		test(f)
		f.expect()
		require.Empty(t, f.checks, "a check that the test did not expect")
		f.session.Close()
		require.True(t, f.hub.Idle(), "a subscription was left behind")
		require.Equal(t, opened, f.memory.Held(), "memory is still counted for a join that is over")
	})
}

func (f *fixture) token(subject string, lifetime time.Duration) string {
	token, err := auth.Sign(testSecret, map[string]any{"role": "authenticated", "sub": subject, "exp": time.Now().Add(lifetime).Unix()})
	require.NoError(f.t, err)
	return token
}

// nextCheck requires that a permission is being checked, and returns where to send the answer.
func (f *fixture) nextCheck(subject string, wanted authz.Permission) chan<- answer {
	f.t.Helper()
	synctest.Wait()
	require.NotEmpty(f.t, f.checks, "nothing is being checked")
	next := <-f.checks
	require.Equal(f.t, check{subject, wanted, next.answer}, next)
	return next.answer
}

// expect requires that the client has been sent exactly these since the last call.
func (f *fixture) expect(events ...string) {
	f.t.Helper()
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	require.Equal(f.t, events, f.seen)
	f.seen = nil
}

// inBackground returns a function that waits for the result of work.
func inBackground(work func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return func() error { return <-result }
}

func (f *fixture) startJoining() func() error {
	return inBackground(func() error {
		_, err := f.session.Join(f.t.Context(), Request{Topic: testTopic}, f)
		return err
	})
}

func (f *fixture) join() *Join {
	f.t.Helper()
	joined := f.startJoining()
	f.nextCheck("ann", authz.ReadBroadcast) <- allow
	require.NoError(f.t, joined())
	f.expect("accepted")
	return f.session.Joined(testTopic.Name)
}

func (f *fixture) revoke(subject string) {
	f.hub.Revoked(tail.Revocation{Topic: testTopic, Subject: &subject})
}

func (f *fixture) sendStored(event string) {
	f.hub.Messages([]*bridge.Message{{Topic: testTopic, Event: event, Window: &cursor.Window{}}})
}

func (f *fixture) sendUnstored(event string, size int) {
	f.hub.Publish(&bridge.Message{Topic: testTopic, Event: event, Payload: make([]byte, size)})
}

// The fixture is the hub's tail and bus, and the session's source of permissions.

func (*fixture) AwaitStart(context.Context) error      { return nil }
func (*fixture) Shared() bool                          { return false }
func (*fixture) Listen(bridge.Topic) func()            { return func() {} }
func (*fixture) Broadcast(bridge.Topic, func() []byte) {}

func (*fixture) Channel(context.Context, bridge.Topic) (authz.Channel, error) {
	return authz.Channel{MaxPayloadBytes: bridge.MaxPayloadBytes}, nil
}

func (f *fixture) Allowed(_ context.Context, who authz.Principal, _ bridge.Topic, wanted authz.Permission) (bool, error) {
	answered := make(chan answer)
	f.checks <- check{who.Subject, wanted, answered}
	a := <-answered
	return a.allowed, a.err
}

// It is also the join's client and socket.

func (f *fixture) Accepted(hub.Start) {
	f.onAccepted()
	f.Send([]byte("accepted"))
}

func (f *fixture) Frame(m *bridge.Message) []byte {
	switch {
	case m.Presence == nil:
		return []byte(m.Event)
	case m.Presence.Snapshot:
		return []byte("members")
	case m.Presence.Joins != nil:
		return []byte("member joined")
	default:
		return []byte("member left")
	}
}

func (f *fixture) Checkpoint(string)                     { f.Send([]byte("checkpoint")) }
func (f *fixture) Ended(reason *Refusal)                 { f.Send([]byte("ended: " + reason.Code)) }
func (f *fixture) Cork()                                 {}
func (f *fixture) Uncork()                               {}
func (f *fixture) WaitForCapacity(context.Context) error { return nil }

func (f *fixture) Account() *budget.Account { return f.account }

func (*fixture) Admit(context.Context, fair.Sender, int) bool { return true }

func (f *fixture) Guard(work func()) { work() }

func (f *fixture) Offer(frame []byte) bool {
	f.Send(frame)
	return true
}

func (f *fixture) Send(frame []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.seen = append(f.seen, string(frame))
}

func (*fixture) Reserves(bridge.Topic, string) bool { return false }
