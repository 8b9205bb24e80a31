// Package authz decides what a client may do on a topic.
//
// On a private topic the answer comes from the policies on realtime.messages, which are tried
// in a transaction that is rolled back. One such trial is a probe.
package authz

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"pgcast/bridge"
	"pgcast/internal/database"
	"pgcast/internal/fair"
)

// answerTimeout is below the 10 s after which clients give up on a reply.
const answerTimeout = 8 * time.Second

// Permission is something that policies can allow on a private topic. Several can be combined into a set.
type Permission uint8

const (
	ReadBroadcast Permission = 1 << iota
	ReadPresence
	WriteBroadcast
	WritePresence
	WritePersistence
)

// probes says how each permission appears to the policies.
var probes = map[Permission]Probe{
	ReadBroadcast:    {Extension: "broadcast"},
	ReadPresence:     {Extension: "presence"},
	WriteBroadcast:   {Extension: "broadcast", Write: true},
	WritePresence:    {Extension: "presence", Write: true},
	WritePersistence: {Extension: "persistence", Write: true},
}

// Principal is a client as the policies see it.
type Principal struct {
	Role, Subject string
	// Claims and Headers are JSON objects.
	Claims, Headers string
}

// Sender returns the user whose quota the principal's requests count against.
func (p Principal) Sender() fair.Sender {
	if p.Role == "service_role" {
		return fair.Sender{Trusted: true}
	}
	return fair.Sender{Subject: p.Subject}
}

// Probe asks whether the policies on realtime.messages let a principal read or write a private topic.
type Probe struct {
	Principal
	Topic, Extension string
	Write            bool
}

// Authorizer runs probes in batches. Give it only a part of the node's pool, so that a burst of joins cannot starve delivery.
type Authorizer struct {
	pool   *database.Pool
	quotas *fair.Database
	health func() error
	queue  chan *probeRequest
	log    *slog.Logger
	// warnings keeps clients from flooding the log.
	warnings *rate.Limiter
}

// New returns an authorizer, which needs [Authorizer.Run]. While health returns an error, every probe fails at once.
func New(pool *database.Pool, quotas *fair.Database, health func() error, log *slog.Logger) *Authorizer {
	return &Authorizer{pool: pool, quotas: quotas, health: health, queue: make(chan *probeRequest, maxQueuedProbes), log: log, warnings: rate.NewLimiter(5, 50)}
}

// Allowed is the one place where a permission is decided. A policy that raises an error denies.
// An error means that nothing was decided: a policy was interrupted or the role is unavailable (*[bridge.PolicyError]),
// the queue is full ([bridge.ErrBusy]), the user is over its quota, or the database cannot be reached.
func (a *Authorizer) Allowed(ctx context.Context, who Principal, topic bridge.Topic, wanted Permission) (bool, error) {
	if !topic.Private {
		return wanted != WritePersistence, nil
	}
	probe := probes[wanted]
	probe.Principal, probe.Topic = who, topic.Name
	allowed, err := a.probe(ctx, probe)
	if policy, ok := errors.AsType[*bridge.PolicyError](err); ok {
		if a.warnings.Allow() {
			a.log.Warn("a policy on realtime.messages could not be evaluated", "topic", topic.Name, "role", who.Role, "error", policy)
		}
		if !policy.Temporary() && !policy.RoleUnavailable() {
			return false, nil
		}
	}
	return allowed, err
}

func (a *Authorizer) probe(ctx context.Context, probe Probe) (bool, error) {
	if err := a.health(); err != nil {
		// The error is not wrapped, so that callers do not mistake the tail's timeout for this probe's.
		return false, errors.New(err.Error())
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var allowed bool
	err := a.quotas.DoBatched(ctx, probe.Sender(), func() (time.Duration, error) {
		request := &probeRequest{Probe: probe, abandoned: ctx.Done(), result: make(chan error, 1)}
		select {
		case a.queue <- request:
		default:
			return 0, bridge.ErrBusy
		}
		select {
		case err := <-request.result:
			allowed = request.allowed
			return request.took, err
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	})
	return allowed, err
}
