// Package auth turns a credential, an opaque API key or a JWT, into an identity.
//
// It decides who a client is. What that client may do is up to the database's
// policies, which see the identity's role and claims.
package auth

import (
	"context"
	"crypto/subtle"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"pgcast/internal/panics"
)

// The roles that are always on the allow-list.
const (
	RoleAnon          = "anon"
	RoleAuthenticated = "authenticated"
	RoleService       = "service_role"
)

const maxTokenBytes = 16 << 10

// Identity is who a credential stands for. Values may be shared, so do not modify one.
type Identity struct {
	// Role is an allow-listed database role.
	Role string
	// Subject is empty if the token has none. A number is given as its exact text.
	Subject string
	// Claims is the JSON for request.jwt.claims, always valid as jsonb: the
	// token's claims with "role" set to Role. If that displaced another value,
	// "token_role" has it.
	Claims string
	// Expires is zero for a credential that does not expire.
	Expires time.Time
}

var (
	publishableIdentity = &Identity{Role: RoleAnon, Claims: `{"role":"anon"}`}
	secretIdentity      = &Identity{Role: RoleService, Claims: `{"role":"service_role"}`}
)

// Authenticator checks credentials. It is safe for concurrent use.
type Authenticator struct {
	config  Config
	roles   []string
	secrets [][]byte
	sources []*source
}

// New validates config. It makes no network request.
func New(config Config, log *slog.Logger) (*Authenticator, error) {
	a := &Authenticator{config: config.normalized()}
	if err := a.config.validate(); err != nil {
		return nil, err
	}
	a.roles = cleanList(append([]string{RoleAnon, RoleAuthenticated, RoleService}, a.config.JWTRoles...))
	if a.config.JWTSecret != "" {
		// A signer that reads the same file may or may not trim its last newline.
		for _, secret := range slices.Compact([]string{a.config.JWTSecret, config.JWTSecret}) {
			a.secrets = append(a.secrets, []byte(secret))
		}
	}
	var err error
	if a.sources, err = newSources(a.config, log); err != nil {
		return nil, err
	}
	return a, nil
}

// Run keeps outside keys fresh until ctx ends, and then returns nil. Without
// it they are loaded only when a token needs them, and a withdrawn key lingers.
func (a *Authenticator) Run(ctx context.Context) error {
	var group sync.WaitGroup
	for _, s := range a.sources {
		group.Go(func() { panics.Restart(ctx, "keys", s.keys.keepFresh) })
	}
	<-ctx.Done()
	group.Wait()
	return nil
}

// Authenticate returns the identity behind credential, or an *Error. It blocks
// only if no cached key verifies a token, for at most demandTimeout per source.
func (a *Authenticator) Authenticate(ctx context.Context, credential string) (*Identity, error) {
	credential = bare(credential)
	if identity := a.keyIdentity(credential); identity != nil {
		return identity, nil
	}
	switch {
	case credential == "":
		return nil, errMissing
	case strings.HasPrefix(credential, "sb_"):
		return nil, errUnknownKey
	case len(credential) > maxTokenBytes:
		return nil, errTooLarge
	case !strings.Contains(credential, "."):
		return nil, errNoKeyOrJWT
	}
	t, err := parseToken(credential)
	if err != nil {
		return nil, err
	}
	if err := a.verify(ctx, t); err != nil {
		return nil, err
	}
	return a.identify(t, time.Now())
}

// IsKey reports whether credential is the publishable or the secret key.
func (a *Authenticator) IsKey(credential string) bool {
	return a.keyIdentity(bare(credential)) != nil
}

// Roles returns the database roles that an identity can have.
func (a *Authenticator) Roles() []string { return slices.Clone(a.roles) }

func (a *Authenticator) keyIdentity(credential string) *Identity {
	switch {
	case credential == "": // It would equal a key that is not set.
		return nil
	case subtle.ConstantTimeCompare([]byte(credential), []byte(a.config.PublishableKey)) == 1:
		return publishableIdentity
	case subtle.ConstantTimeCompare([]byte(credential), []byte(a.config.SecretKey)) == 1:
		return secretIdentity
	}
	return nil
}

// verify keeps secrets and public keys apart: the algorithm that a token names
// chooses between them, so neither can be made to stand in for the other.
func (a *Authenticator) verify(ctx context.Context, t *token) error {
	if !t.usesSecret() {
		return verifyOutside(ctx, a.sources, t)
	}
	if slices.ContainsFunc(a.secrets, func(secret []byte) bool { return t.signedBy(secret) }) {
		return nil
	}
	return errSignature
}

// bare removes surrounding whitespace and the Bearer scheme.
func bare(credential string) string {
	credential = strings.TrimSpace(credential)
	if scheme, rest, _ := strings.Cut(credential, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(rest)
	}
	return credential
}
