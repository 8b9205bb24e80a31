// Package session is what every protocol shares: who a client is, which topics
// it may read and write, its joins, and its limits. Protocols only translate.
//
// Start with join.go, which is the state machine of a subscription.
package session

import (
	"context"
	"log/slog"
	"sync"

	"golang.org/x/time/rate"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/changes"
	"pgcast/bridge/hub"
	"pgcast/bridge/store"
	"pgcast/internal/fair"
	"pgcast/internal/metrics"
	"pgcast/server/auth"
)

// Watches knows the events that only the database may send.
type Watches interface {
	Reserves(topic bridge.Topic, event string) bool
}

// Bus is the way to the other nodes.
type Bus interface {
	Admit(ctx context.Context, sender fair.Sender, bytes int) bool
}

// Services are the parts of a node that sessions use.
type Services struct {
	Auth        *auth.Authenticator
	Permissions authz.Source
	Watches     Watches
	Hub         *hub.Hub
	Store       *store.Store
	Bus         Bus
	Quotas      *fair.Database
	Changes     *changes.Service
	// Health returns why the database cannot be read just now, or nil.
	Health  func() error
	Metrics *metrics.Node
	Log     *slog.Logger
}

// Manager opens sessions.
type Manager struct {
	config   Config
	services Services
	// warnings keeps clients from flooding the log.
	warnings *rate.Limiter

	mu         sync.Mutex
	stopped    bool
	background sync.WaitGroup
}

// NewManager returns a manager that must be closed after its last session.
func NewManager(config Config, services Services) (*Manager, error) {
	return &Manager{config: config, services: services, warnings: rate.NewLimiter(5, 50)}, config.validate()
}

// Close waits for checks that are under way.
func (m *Manager) Close() {
	m.mu.Lock()
	m.stopped = true
	m.mu.Unlock()
	m.background.Wait()
}

// inBackground drops the connection if work panics, since the state of its joins is then unknown.
func (s *Session) inBackground(work func()) {
	m := s.manager
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.stopped {
		m.background.Go(func() { s.out.Guard(work) })
	}
}

// Warn logs something that a client caused, unless clients cause too much of it.
func (m *Manager) Warn(message string, args ...any) {
	if m.warnings.Allow() {
		m.services.Log.Warn(message, args...)
	}
}
