package session

import (
	"context"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"pgcast/bridge"
	"pgcast/internal/fair"
	"pgcast/server/auth"
)

// About how much memory these hold, apart from the client's own text.
const (
	sessionBytes = 1 << 10
	joinBytes    = 1 << 10
	memberBytes  = 600
	// busRecordBytes is what a broadcast or a presence entry takes on the bus, again apart from the client's text.
	busRecordBytes = 32
)

// The parts of a join whose memory is counted. Each can be replaced while the join lasts.
const (
	requestPart = iota
	tokenPart
	presencePart
	planPart
	heldPart
	joinParts
)

var (
	// errByteRate refuses a message that would take its socket past [Config.BytesPerSecond].
	errByteRate = &Refusal{"MessageRateLimitReached", "Too many bytes per second", http.StatusTooManyRequests}
	// errBusQuota refuses a message whose sender has used its quota on the bus.
	errBusQuota = &Refusal{
		"MessageRateLimitReached", "Too many bytes per second between servers, from this user or from all clients without one",
		http.StatusTooManyRequests,
	}

	errSocketMemory = &Refusal{
		"ConnectionMemoryLimitReached", "This connection holds too much of the server's memory; leave some channels, or read what it was sent",
		http.StatusTooManyRequests,
	}
	errNodeMemory    = &Refusal{"ServerBusy", "The server is short of memory; try again", http.StatusServiceUnavailable}
	errDatabaseQuota = &Refusal{
		"ServerBusy", "This user, or all clients without one, asked too much of the database; try again", http.StatusServiceUnavailable,
	}
)

// ForCaller returns a context whose queries use the caller's quota of database time.
func (m *Manager) ForCaller(ctx context.Context, caller Caller) context.Context {
	return m.services.Quotas.Payer(caller.principal().Sender()).Attach(ctx)
}

type sendRates struct{ messages, bytes *rate.Limiter }

// admitMessage counts a broadcast or a presence update against the socket's rates.
func (s *Session) admitMessage(bytes int) error {
	config := &s.manager.config
	if s.sendRates == nil {
		s.sendRates = &sendRates{
			messages: rate.NewLimiter(rate.Limit(config.MessagesPerSecond), 2*config.MessagesPerSecond),
			bytes:    rate.NewLimiter(rate.Limit(config.BytesPerSecond), config.byteBurst()),
		}
	}
	switch now := time.Now(); {
	case !s.sendRates.messages.AllowN(now, 1):
		return ErrMessageRate
	case !s.sendRates.bytes.AllowN(now, bytes):
		return errByteRate.withLimit(config.BytesPerSecond)
	default:
		return nil
	}
}

// admitToBus waits until a sender may pass some bytes on a topic to the other nodes.
func (m *Manager) admitToBus(ctx context.Context, sender fair.Sender, topic bridge.Topic, bytes int) error {
	if !m.services.Bus.Admit(ctx, sender, len(topic.Name)+bytes+busRecordBytes) {
		return errBusQuota
	}
	return nil
}

// heldBytes is about how much memory a join keeps of its request.
func (r *Request) heldBytes() int {
	// The session, the hub and the protocol each keep a copy of the topic's name.
	size := joinBytes + 3*len(r.Topic.Name) + len(r.PresenceKey) + len(r.Past.After)
	if r.Changes != nil {
		size += r.Changes.Bytes
	}
	return size
}

// admit counts a new join against the budgets.
func (j *Join) admit(ctx context.Context, request *Request) error {
	if err := j.count(requestPart, request.heldBytes()); err != nil {
		return err
	}
	if err := j.countToken(j.identity.Load()); err != nil || !request.Presence {
		return err
	}
	// A join with presence asks the other nodes for their members, which uses the bus.
	return j.session.manager.admitToBus(ctx, j.principal().Sender(), j.topic, 0)
}

// countToken counts the claims that a join keeps, and notes whose connection this is.
func (j *Join) countToken(identity *auth.Identity) error {
	if identity.Subject != "" {
		j.out.Account().SetSubject(&identity.Subject)
	}
	if identity == j.session.caller.Identity {
		return j.count(tokenPart, 0)
	}
	return j.count(tokenPart, len(identity.Claims))
}

// count charges the connection's memory account for a part of the join, and releases what that part held before.
func (j *Join) count(part, bytes int) error {
	err := j.out.Account().Reserve(bytes)
	if err == nil {
		j.replaceCount(part, bytes)
	}
	return err
}

// size is what a broadcast counts for against the socket's rate: about the bytes that the client sent.
func (b *Broadcast) size() int { return max(len(b.Payload)+len(b.Event), len(b.Envelope)) }
