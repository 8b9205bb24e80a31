package session

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"pgcast/bridge/authz"
	"pgcast/internal/database"
	"pgcast/server/auth"
)

// Caller is an authenticated client.
type Caller struct {
	*auth.Identity
	// headers is what policies see as request.headers.
	headers string
}

func (c Caller) principal() authz.Principal {
	return authz.Principal{Role: c.Role, Subject: c.Subject, Claims: c.Claims, Headers: c.headers}
}

// principal combines a token's identity with the headers of this connection.
func (s *Session) principal(identity *auth.Identity) authz.Principal {
	return Caller{identity, s.caller.headers}.principal()
}

// principal is the client with the join's current token.
func (j *Join) principal() authz.Principal { return j.session.principal(j.identity.Load()) }

// Authenticate identifies the sender of a request by the first credential that is not empty.
func (m *Manager) Authenticate(r *http.Request, credentials ...string) (Caller, error) {
	identity, err := m.services.Auth.Authenticate(r.Context(), cmp.Or(credentials...))
	return Caller{identity, encodeHeaders(PolicyHeaders(r.Header))}, err
}

// PolicyHeaders returns what policies see of a request: its x- headers, except the one that holds a credential.
func PolicyHeaders(header http.Header) map[string]string {
	visible := map[string]string{}
	for name, values := range header {
		if strings.HasPrefix(name, "X-") && name != "X-Api-Key" {
			visible[strings.ToLower(name)] = strings.Join(values, ", ")
		}
	}
	return visible
}

func encodeHeaders(visible map[string]string) string {
	if len(visible) == 0 {
		return "{}"
	}
	text, _ := json.Marshal(visible)
	return database.JSONText(text)
}

// identify resolves the token of a join or of a refresh. No token, or an opaque
// key that is not ours, stands for the connection's own credential.
func (s *Session) identify(ctx context.Context, token string) (*auth.Identity, error) {
	if token == "" || (strings.HasPrefix(token, "sb_") && !s.manager.services.Auth.IsKey(token)) {
		return s.caller.Identity, checkExpiry(s.caller.Identity)
	}
	identity, err := s.manager.services.Auth.Authenticate(ctx, token)
	if err == nil && *identity == *s.caller.Identity {
		return s.caller.Identity, nil // The session and the join then share one copy of the claims.
	}
	return identity, err
}

func checkExpiry(identity *auth.Identity) error {
	if now := time.Now(); !identity.Expires.IsZero() && !now.Before(identity.Expires) {
		return auth.Expired(identity.Expires, now)
	}
	return nil
}
