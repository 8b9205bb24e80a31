package auth

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"pgcast/internal/database"
)

const (
	// clockLeeway is how far a signer's clock may run ahead of ours. Expiry gets none.
	clockLeeway = time.Minute
	// lastSecond is the end of the year 9999. Later times are clamped to it.
	lastSecond = 253402300799

	// These two keep claims well inside what jsonb takes.
	maxClaimDepth = 64
	maxExponent   = 1000
)

// claims is a token's payload. Its numbers are json.Numbers.
type claims map[string]any

// identify applies the rules on time, subject and role to a verified token.
func (a *Authenticator) identify(t *token, now time.Time) (*Identity, error) {
	if err := checkStorable(map[string]any(t.claims), 1); err != nil {
		return nil, err
	}
	expires, err := a.expiry(t.claims, now)
	if err != nil {
		return nil, err
	}
	subject, err := a.subject(t.claims)
	if err != nil {
		return nil, err
	}
	role, err := a.role(t, subject)
	if err != nil {
		return nil, err
	}
	if own := t.claims["role"]; own != nil && own != role {
		t.claims["token_role"] = own
	}
	t.claims["role"] = role
	// The claims are encoded again from what was checked. The original payload could have a
	// duplicate key or a broken escape, which Postgres might read differently.
	encoded, err := json.Marshal(t.claims)
	if err != nil {
		return nil, errMalformed
	}
	return &Identity{Role: role, Subject: subject, Claims: database.JSONText(encoded), Expires: expires}, nil
}

// expiry checks that the token is valid now, and returns when it stops being so.
func (a *Authenticator) expiry(c claims, now time.Time) (time.Time, error) {
	for _, name := range []string{"nbf", "iat"} {
		start, err := c.time(name)
		if err != nil {
			return time.Time{}, err
		}
		if start.After(now.Add(clockLeeway)) {
			return time.Time{}, invalid("Token is not valid yet: `%s` is %d seconds from now", name, start.Unix()-now.Unix())
		}
	}
	expires, err := c.time("exp")
	switch {
	case err != nil:
		return time.Time{}, err
	case expires.IsZero() && !a.config.JWTAllowNoExpiry:
		return time.Time{}, errIncomplete
	case !expires.IsZero() && !now.Before(expires):
		return time.Time{}, Expired(expires, now)
	}
	return expires, nil
}

func (a *Authenticator) subject(c claims) (string, error) {
	switch name, value := c.first(a.config.JWTSubjectClaim); value := value.(type) {
	case nil:
		return "", nil
	case json.Number:
		return value.String(), nil
	case string:
		// Every unpaired surrogate decodes to this rune, so two subjects could be one.
		if strings.ContainsRune(value, utf8.RuneError) {
			return "", invalid("Claim `%s` is not valid Unicode", name)
		}
		return value, nil
	default:
		return "", invalid("Claim `%s` must be a string or a number", name)
	}
}

func (a *Authenticator) role(t *token, subject string) (string, error) {
	const otherwise = "set PGCAST_JWT_ROLE_CLAIM to another claim, or set PGCAST_JWT_IGNORE_ROLE=true"
	name, value := t.claims.first(a.config.JWTRoleClaim)
	if value == nil || a.config.JWTIgnoreRole {
		switch {
		case subject != "":
			return RoleAuthenticated, nil
		case a.config.JWTIgnoreRole:
			return "", invalid("Token has no subject: PGCAST_JWT_SUBJECT_CLAIM names the claim that holds it")
		}
		return "", errIncomplete
	}
	role, isText := value.(string)
	switch {
	case !isText:
		return "", invalid("Claim `%s` must be the name of a database role: %s", name, otherwise)
	case !slices.Contains(a.roles, role):
		return "", invalid("Role %.63q is not allowed: list it in PGCAST_JWT_ROLES, %s", role, otherwise)
	case role == RoleService && !t.usesSecret() && !a.config.JWTOutsideServiceRole:
		return "", invalid("A token signed with an outside key may be service_role only if PGCAST_JWT_OUTSIDE_SERVICE_ROLE=true")
	}
	return role, nil
}

// first returns the first of the named claims that is neither null nor empty.
// A name that is no claim, such as user.id, is tried as a path.
func (c claims) first(names []string) (string, any) {
	for _, name := range names {
		value, found := c[name]
		if !found {
			value = map[string]any(c)
			for step := range strings.SplitSeq(name, ".") {
				object, _ := value.(map[string]any)
				value = object[step]
			}
		}
		if value != nil && value != "" {
			return name, value
		}
	}
	return "", nil
}

// time returns a date claim, or the zero time if there is none.
func (c claims) time(name string) (time.Time, error) {
	if c[name] == nil {
		return time.Time{}, nil
	}
	number, _ := c[name].(json.Number)
	seconds, err := number.Float64()
	if err != nil {
		return time.Time{}, invalid("Claim `%s` must be a number of seconds since 1970", name)
	}
	whole, fraction := math.Modf(min(max(seconds, 0), lastSecond))
	return time.Unix(int64(whole), int64(fraction*1e9)), nil
}

// checkStorable refuses JSON that Postgres could not read as jsonb.
func checkStorable(value any, depth int) error {
	if depth > maxClaimDepth {
		return invalid("Token's claims are nested more than %d levels deep", maxClaimDepth)
	}
	switch value := value.(type) {
	case string:
		return checkText(value)
	case json.Number:
		if e := strings.IndexAny(string(value), "eE"); e >= 0 {
			if exponent, err := strconv.Atoi(string(value[e+1:])); err != nil || exponent > maxExponent || exponent < -maxExponent {
				return invalid("Token has a number with an exponent beyond %d", maxExponent)
			}
		}
	case []any:
		for _, item := range value {
			if err := checkStorable(item, depth+1); err != nil {
				return err
			}
		}
	case map[string]any:
		for key, item := range value {
			if err := checkText(key); err != nil {
				return err
			}
			if err := checkStorable(item, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkText(text string) error {
	if strings.ContainsRune(text, 0) {
		return invalid(`Token has the character \u0000, which Postgres cannot store`)
	}
	return nil
}
