// Package session is what every protocol shares: who a client is, which topics
// it may read and write, its joins, and its limits. Protocols only translate.
//
// Start with join.go, which is the state machine of a subscription.
package session

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/bridge/changes"
	"pgcast/bridge/hub"
	"pgcast/internal/budget"
	"pgcast/internal/fair"
	"pgcast/internal/metrics"
	"pgcast/server/auth"
)

// Hub subscribes clients to topics, and delivers what is not stored.
type Hub interface {
	Subscribe(ctx context.Context, topic bridge.Topic, sink hub.Sink) (*hub.Subscription, error)
	Publish(m *bridge.Message)
	History(ctx context.Context, topic bridge.Topic, reader authz.Principal, before string, wanted hub.Replay) (hub.HistoryPage, error)
}

// Watches knows the events that only the database may send.
type Watches interface {
	Reserves(topic bridge.Topic, event string) bool
}

// Bus is the way to the other nodes.
type Bus interface {
	Admit(ctx context.Context, sender fair.Sender, bytes int) error
}

// Store saves clients' messages.
type Store interface {
	Save(m *bridge.Message, lifetime time.Duration, done func(error))
}

// Services are the parts of a node that sessions use.
type Services struct {
	Auth        *auth.Authenticator
	Permissions authz.Source
	Watches     Watches
	Hub         Hub
	Store       Store
	Bus         Bus
	Memory      *budget.Node
	Shares      *fair.Database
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
		m.services.Log.Warn(message, args...)
	}
}
