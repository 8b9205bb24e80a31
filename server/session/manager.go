// Package session is what every protocol shares: who a client is, which topics
// it may read and write, its joins, and its limits. Protocols only translate.
package session

import (
	"log/slog"
	"sync"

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
