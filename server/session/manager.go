// Package session is what every protocol shares: who a client is, which topics
// it may read and write, its joins, and its limits. Protocols only translate.
package session

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"pgcast/bridge"
	"pgcast/bridge/changes"
	"pgcast/server/auth"
)

// Manager opens sessions.
type Manager struct {
	config  Config
	bridge  *bridge.Bridge
	changes *changes.Hub
	auth    *auth.Authenticator
	log     *slog.Logger
	// warnings keeps clients from flooding the log.
	warnings *rate.Limiter

	mu         sync.Mutex
	stopped    bool
	background sync.WaitGroup
}

// NewManager returns a manager that must be closed after its last session. The bridge must not be running yet.
func NewManager(config Config, b *bridge.Bridge, authenticator *auth.Authenticator, log *slog.Logger) (*Manager, error) {
	hub, err := changes.NewHub(b, log)
	if err != nil {
		return nil, err
	}
	return &Manager{config: config, bridge: b, changes: hub, auth: authenticator, log: log, warnings: rate.NewLimiter(5, 50)}, config.validate()
}

// Close waits for checks that are under way.
func (m *Manager) Close() {
	m.mu.Lock()
	m.stopped = true
	m.mu.Unlock()
	m.background.Wait()
}

func (m *Manager) inBackground(work func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.stopped {
		m.background.Go(work)
	}
}

// Warn logs something that a client caused, unless clients cause too much of it.
func (m *Manager) Warn(message string, args ...any) {
	if m.warnings.Allow() {
		m.log.Warn(message, args...)
	}
}

// Caller is an authenticated client.
type Caller struct {
	*auth.Identity
	// headers is what policies see as request.headers.
	headers string
}

// Authenticate identifies the sender of a request by the first credential that is not empty.
func (m *Manager) Authenticate(r *http.Request, credentials ...string) (Caller, error) {
	credential := ""
	for _, given := range credentials {
		if credential = given; given != "" {
			break
		}
	}
	identity, err := m.auth.Authenticate(r.Context(), credential)
	return Caller{identity, policyHeaders(r.Header)}, err
}

// policyHeaders returns the x- headers, but for the one that holds a credential.
func policyHeaders(header http.Header) string {
	visible := map[string]string{}
	for name, values := range header {
		if strings.HasPrefix(name, "X-") && name != "X-Api-Key" {
			visible[strings.ToLower(name)] = strings.Join(values, ", ")
		}
	}
	if len(visible) == 0 {
		return "{}"
	}
	text, _ := json.Marshal(visible)
	return string(text)
}

// right is something that policies can allow on a private topic.
type right uint32

const (
	readBroadcast right = 1 << iota
	readPresence
	writeBroadcast
	writePresence
	writePersistence
	// knowsChannel is no right, but is forgotten with them.
	knowsChannel
)

var probedAs = map[right]bridge.Probe{
	readBroadcast:    {Extension: "broadcast"},
	readPresence:     {Extension: "presence"},
	writeBroadcast:   {Extension: "broadcast", Write: true},
	writePresence:    {Extension: "presence", Write: true},
	writePersistence: {Extension: "persistence", Write: true},
}

// allowed is the one place where rights are decided. A policy that raises an error denies.
func (m *Manager) allowed(ctx context.Context, caller Caller, topic bridge.Topic, wanted right) (bool, error) {
	if !topic.Private {
		return wanted != writePersistence, nil
	}
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	probe := probedAs[wanted]
	probe.Role, probe.Subject, probe.Claims, probe.Headers, probe.Topic = caller.Role, caller.Subject, caller.Claims, caller.headers, topic.Name
	allowed, err := m.bridge.Allowed(ctx, probe)
	if policy, ok := errors.AsType[*bridge.PolicyError](err); ok {
		m.Warn("a policy on realtime.messages could not be evaluated", "topic", topic.Name, "role", caller.Role, "error", policy)
		if !policy.Temporary() {
			return false, nil
		}
	}
	return allowed, err
}

func (m *Manager) checkTopic(topic bridge.Topic) error {
	switch {
	case topic.Name == "":
		return errTopicRequired
	case m.config.PrivateOnly && !topic.Private:
		return errPrivateOnly
	default:
		return checkName("topic", topic.Name)
	}
}

func checkExpiry(identity *auth.Identity, now time.Time) error {
	if !identity.Expires.IsZero() && !now.Before(identity.Expires) {
		return auth.Expired(identity.Expires, now)
	}
	return nil
}
