package session

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"pgcast/bridge/authz"
	"pgcast/bridge/changes"
)

// maxChangesTimeout is Supabase's limit.
const maxChangesTimeout = 20 * time.Second

var errChangesTimeout = &Refusal{
	"PostgresChangesSubscribeTimeout", "The table's changes could not be captured in time, as when a long transaction writes to it; try again",
	http.StatusServiceUnavailable,
}

// ChangesClient is a protocol's side of a join's row changes. Its methods must not block.
type ChangesClient interface {
	// Frames returns one changed row as the client wants it.
	Frames(changed []changes.Change) []byte
	// Checked says, after the join and after each new token, that changes will come, or why not.
	Checked(refusal *changes.BindingError)
}

// ChangesRequest asks for row changes along with a topic.
type ChangesRequest struct {
	Bindings []changes.Binding
	Client   ChangesClient
	// Required makes a *[changes.BindingError] fail the join, which otherwise goes on without changes.
	Required bool
	// Timeout, if positive, is how long the bindings may wait for their tables, up to maxChangesTimeout.
	Timeout time.Duration
	// IfAny drops bindings that cover no table at present.
	IfAny bool
	// Bytes is about how much memory the request holds.
	Bytes int
}

// changeSink delivers a subscription's row changes to a join.
type changeSink struct {
	sink
	subscription *changes.Subscription
	// announced is closed once the client has been told to expect changes.
	announced chan struct{}
}

// followChanges checks the join's bindings for its present token, and starts or stops their
// delivery. Calls must not overlap, and the caller must call announce if there is no error.
func (j *Join) followChanges(ctx context.Context) (announce func(), err error) {
	request := j.changesRequest
	if request == nil {
		return func() {}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(min(max(request.Timeout, 0), maxChangesTimeout), databaseTimeout))
	defer cancel()
	service, next := j.session.manager.services.Changes, &changeSink{sink: sink{j}, announced: make(chan struct{})}
	plan, err := service.Plan(ctx, request.Bindings, next.Principal())
	refusal, refused := errors.AsType[*changes.BindingError](err)
	switch {
	case refused && request.Required && !j.isAccepted():
		return nil, err
	case refused, err == nil && request.IfAny && plan.Tables == 0:
		if refused && !request.IfAny {
			j.session.manager.services.Metrics.Refused("PostgresChangesRefused")
		}
		j.setChanges(nil)
		return func() { request.Client.Checked(refusal) }, nil
	case err == nil && !j.view().hasChanges:
		if err := j.count(planPart, plan.Size()); err != nil {
			return nil, err
		}
		if next.subscription, err = service.Subscribe(ctx, plan, next); err == nil {
			j.setChanges(next.subscription)
		}
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, errChangesTimeout
	}
	return func() {
		request.Client.Checked(nil)
		close(next.announced)
	}, err
}

// isAccepted reports whether the join has succeeded, and is still its session's join to the topic.
func (j *Join) isAccepted() bool { return j.session.JoinedIn(int(j.slot), j.topic.Name) == j }

// setChanges replaces the subscription to row changes; nil stops them. If the join has ended, the new one is closed at once.
func (j *Join) setChanges(next *changes.Subscription) {
	if unused := j.swapChanges(next); unused != nil {
		unused.Close()
	}
}

func (s *changeSink) Principal() authz.Principal { return s.principal() }

// Deliver declines before the client has been told to expect changes, while its token has expired or a
// revocation is unanswered, and when the row was checked for a token that has since been replaced.
func (s *changeSink) Deliver(changed []changes.Change, checkedFor *authz.Principal, now int64) bool {
	select {
	case <-s.announced:
	default:
		return false
	}
	open := s.Join.subscription.IsOpen(now) && s.identity.Load().Claims == checkedFor.Claims
	return open && s.out.Offer(s.changesRequest.Client.Frames(changed))
}

func (s *changeSink) WaitForCapacity(ctx context.Context) error {
	select {
	case <-s.announced:
		return s.Join.subscription.WaitForCapacity(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}
