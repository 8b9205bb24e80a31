package auth

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
)

// source is an issuer, key set or file that provides public keys, with the scope of the tokens that they may verify.
type source struct {
	scope
	keys *keyCache
}

// scope is the issuer and audiences that a token must name. Empty means any.
type scope struct {
	issuer    string
	audiences []string
	// audienceClaim lists the claims that may hold the audience.
	audienceClaim []string
	// settings is the prefix of the variables that set the two.
	settings string
}

func newSources(c Config, log *slog.Logger) ([]*source, error) {
	// People often paste the discovery address in place of the issuer, so both are accepted.
	issuer := trimSlash(strings.TrimSuffix(trimSlash(c.OIDCIssuer), discoveryPath))

	// A key set or file given beside an issuer often holds that issuer's keys. Were
	// it not held to the same scope, it would be a way round the issuer's checks.
	ownAudience := cmp.Or(c.JWKSAudience, c.OIDCAudience)
	own := scope{audiences: requiredAudiences(ownAudience), audienceClaim: c.JWTAudienceClaim, settings: "PGCAST_JWKS"}
	if c.JWKSIssuer != "*" {
		own.issuer = cmp.Or(trimSlash(c.JWKSIssuer), issuer)
	}

	var sources []*source
	add := func(variable string, scope scope, load loadFunc) *source {
		s := &source{scope: scope, keys: newKeyCache(load, log.With("source", variable))}
		sources = append(sources, s)
		return s
	}
	if issuer != "" {
		add("PGCAST_OIDC_ISSUER", scope{issuer, requiredAudiences(c.OIDCAudience), c.JWTAudienceClaim, "PGCAST_OIDC"},
			func(ctx context.Context) ([]publicKey, error) { return fetchIssuerKeys(ctx, issuer) })
	}
	if c.JWKSURL != "" {
		add("PGCAST_JWKS_URL", own, func(ctx context.Context) ([]publicKey, error) { return fetchKeySet(ctx, c.JWKSURL) })
		if own.audiences == nil && ownAudience != "*" {
			log.Warn("tokens from PGCAST_JWKS_URL are accepted whichever application they were made for: " +
				"set PGCAST_JWKS_AUDIENCE to yours, or to * if the keys sign for no other")
		}
	}
	if c.JWTPublicKeyFile != "" {
		keys, err := readPEMFile(c.JWTPublicKeyFile)
		if err != nil {
			return nil, fmt.Errorf("PGCAST_JWT_PUBLIC_KEY_FILE: %w", err)
		}
		s := add("PGCAST_JWT_PUBLIC_KEY_FILE", own, func(context.Context) ([]publicKey, error) { return readPEMFile(c.JWTPublicKeyFile) })
		s.keys.current.Store(&keySet{keys: keys})
	}
	return sources, nil
}

func requiredAudiences(setting string) []string {
	if setting == "*" {
		return nil
	}
	return commaList(setting)
}

// trimSlash lets an issuer be typed with or without its last slash.
func trimSlash(address string) string { return strings.TrimSuffix(address, "/") }

// verifyOutside accepts a token that is in some source's scope and signed by one
// of that source's keys. It tries every cached key before it waits for a load,
// so a source that is down delays no token of another.
func verifyOutside(ctx context.Context, sources []*source, t *token) error {
	type miss struct {
		cache *keyCache
		tried *keySet
	}
	var misses []miss
	for _, s := range sources {
		if s.check(t.claims) == nil {
			set := s.keys.current.Load()
			if set.verifies(t) {
				return nil
			}
			misses = append(misses, miss{s.keys, set})
		}
	}

	refusal := errSignature
	for _, m := range misses {
		fresh := m.cache.demand(ctx, m.tried)
		set := m.cache.current.Load()
		if set != m.tried && set.verifies(t) {
			return nil
		}
		if !fresh && !set.knows(t) {
			refusal = errNoKeys
		}
	}

	// The error for a token that is out of scope comes from the source whose key signed it, if there is one.
	for _, s := range sources {
		if err := s.check(t.claims); err != nil && s.keys.current.Load().verifies(t) {
			return err
		}
	}
	if len(misses) == 0 && len(sources) > 0 {
		return sources[0].check(t.claims)
	}
	return refusal
}

func (s scope) check(c claims) error {
	if issuer, _ := c["iss"].(string); s.issuer != "" && trimSlash(issuer) != s.issuer {
		return invalid("Token's issuer %.200q is not accepted: see %s_ISSUER", issuer, s.settings)
	}
	name, audience := c.first(s.audienceClaim)
	named, isList := audience.([]any)
	if !isList {
		named = []any{audience}
	}
	switch {
	case s.audiences == nil || slices.ContainsFunc(s.audiences, func(ours string) bool { return slices.Contains(named, any(ours)) }):
		return nil
	case audience == nil:
		name = strings.Join(s.audienceClaim, "` or `")
		return invalid("Token's audience is not accepted: it has no claim `%s`; see %s_AUDIENCE and PGCAST_JWT_AUDIENCE_CLAIM", name, s.settings)
	}
	return invalid("Token's audience is not accepted: see %s_AUDIENCE, and PGCAST_JWT_AUDIENCE_CLAIM if `%s` is not the claim to check", s.settings, name)
}
