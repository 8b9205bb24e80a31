package auth

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestRoleAndSubject(t *testing.T) {
	const customer = `"user_id":42,"role":"customer"`
	userID := []string{"user_id\r\n", "sub"}
	for _, c := range []struct {
		config                         Config
		claims, role, subject, refusal string
	}{
		{claims: `"sub":"auth0|abc","aud":["a","b"]`, role: "authenticated", subject: "auth0|abc"},
		{claims: `"role":"anon"`, role: "anon"},
		{claims: `"role":"service_role"`, role: "service_role"},
		{claims: `"sub":9007199254740993,"role":null`, role: "authenticated", subject: "9007199254740993"},
		{claims: `"sub":"","role":""`, refusal: "InvalidJWTToken: Fields `role` and `exp` are required in JWT"},
		{claims: `"sub":"a","role":"postgres"`, refusal: `Role "postgres" is not allowed`},
		{claims: `"sub":"a","role":"none"`, refusal: `Role "none" is not allowed`},
		{claims: `"sub":"a","role":"anon","role":"postgres"`, refusal: `Role "postgres" is not allowed`},
		{claims: `"sub":"a","role":["admin"]`, refusal: "PGCAST_JWT_IGNORE_ROLE"},
		{claims: `"sub":{"id":1}`, refusal: "`sub` must be a string or a number"},
		{claims: `"sub":"a\ud800"`, refusal: "`sub` is not valid Unicode"},
		{claims: customer, refusal: "PGCAST_JWT_ROLES, set PGCAST_JWT_ROLE_CLAIM to another claim, or set PGCAST_JWT_IGNORE_ROLE"},
		{config: Config{JWTSubjectClaim: userID, JWTRoles: []string{" customer"}}, claims: customer, role: "customer", subject: "42"},
		{config: Config{JWTSubjectClaim: userID, JWTIgnoreRole: true}, claims: customer, role: "authenticated", subject: "42"},
		{config: Config{JWTSubjectClaim: userID}, claims: `"sub":"a"`, role: "authenticated", subject: "a"},
		{config: Config{JWTIgnoreRole: true}, claims: `"role":"service_role"`, refusal: "PGCAST_JWT_SUBJECT_CLAIM"},
		{config: Config{JWTRoleClaim: []string{"app.role"}}, claims: `"app":{"role":"anon"},"role":"x"`, role: "anon"},
		{config: Config{JWTRoleClaim: []string{"https://a.example/role"}}, claims: `"https://a.example/role":"anon"`, role: "anon"},
	} {
		t.Run(c.claims, func(t *testing.T) {
			c.config.JWTSecret = jwtSecret
			a := newAuthenticator(t, c.config)
			token := signShared(t, `{"exp":FUTURE,`+c.claims+`}`)
			if c.refusal != "" {
				refused(t, a, token, c.refusal)
				return
			}
			identity := accepted(t, a, token)
			require.Equal(t, c.role, identity.Role)
			require.Equal(t, c.subject, identity.Subject)
			require.Contains(t, a.Roles(), identity.Role)
		})
	}
}

func TestClaimsKeepTheirValues(t *testing.T) {
	a := newAuthenticator(t, Config{JWTSecret: jwtSecret, JWTIgnoreRole: true})
	identity := accepted(t, a, signShared(t, `{"sub":"a","exp":FUTURE,"role":["admin"],"org":12345678901234567890123,"path":"\\u0000"}`))
	const want = `{"exp":4102444800,"org":12345678901234567890123,"path":"\\u0000","role":"authenticated","sub":"a","token_role":["admin"]}`
	require.Equal(t, want, identity.Claims) //nolint:testifylint // JSONEq would round the number.
}

func TestClaimsThatJSONBCannotHold(t *testing.T) {
	a := newAuthenticator(t, Config{JWTSecret: jwtSecret})
	for value, want := range map[string]string{
		`["\u0000"]`:   `\u0000`,
		`{"\u0000":1}`: `\u0000`,
		`1e999999`:     "exponent",
		`1E-999999`:    "exponent",
		strings.Repeat("[", 100) + strings.Repeat("]", 100): "nested",
	} {
		refused(t, a, signShared(t, `{"sub":"a","exp":FUTURE,"x":`+value+`}`), want)
	}
}

func TestTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAuthenticator(t, Config{JWTSecret: jwtSecret})
		at := func(format string, offset int64) string {
			return signShared(t, `{"sub":"a",`+fmt.Sprintf(format, time.Now().Unix()+offset)+`}`)
		}
		accepted(t, a, at(`"exp":%d`, 1))
		accepted(t, a, at(`"exp":%d.5`, 0))
		refused(t, a, at(`"exp":%d`, 0), "InvalidJWTToken: Token has expired 0 seconds ago")
		refused(t, a, at(`"exp":%d`, -7), "InvalidJWTToken: Token has expired 7 seconds ago")
		refused(t, a, at(`"exp":"%d"`, 9), "`exp` must be a number")
		for _, claim := range []string{"nbf", "iat"} {
			accepted(t, a, at(`"exp":FUTURE,"`+claim+`":%d`, 60))
			refused(t, a, at(`"exp":FUTURE,"`+claim+`":%d`, 61), "not valid yet")
		}
		require.Equal(t, 9999, accepted(t, a, signShared(t, `{"sub":"a","exp":1e30}`)).Expires.UTC().Year())

		endless := signShared(t, `{"sub":"a"}`)
		refused(t, a, endless, "`exp` are required")
		lenient := newAuthenticator(t, Config{JWTSecret: jwtSecret, JWTAllowNoExpiry: true})
		require.Zero(t, accepted(t, lenient, endless).Expires)
		// The second of these is Go's zero time, which must not read as "no expiry".
		for _, exp := range []string{"0", "-62135596800"} {
			refused(t, lenient, signShared(t, `{"sub":"a","exp":`+exp+`}`), "Token has expired")
		}
	})
}

func TestAnySubjectSurvivesOrIsRefused(t *testing.T) {
	a := newAuthenticator(t, Config{JWTSecret: jwtSecret})
	rapid.Check(t, func(r *rapid.T) {
		subject := rapid.StringN(1, 40, -1).Draw(r, "subject")
		token, err := Sign(jwtSecret, map[string]any{"sub": subject, "exp": 4102444800})
		require.NoError(r, err)
		identity, err := a.Authenticate(t.Context(), token)
		if strings.ContainsRune(subject, 0) || strings.ContainsRune(subject, utf8.RuneError) {
			require.Error(r, err)
			return
		}
		require.NoError(r, err)
		var decoded struct{ Sub string }
		require.NoError(r, json.Unmarshal([]byte(identity.Claims), &decoded))
		require.Equal(r, subject, decoded.Sub)
		require.Equal(r, subject, identity.Subject)
	})
}

func TestAnyEditToATokenIsRefused(t *testing.T) {
	a := newAuthenticator(t, Config{JWTSecret: jwtSecret})
	token := signShared(t, `{"sub":"a","exp":FUTURE}`)
	rapid.Check(t, func(r *rapid.T) {
		// The last character has bits that base64 does not use.
		i := rapid.IntRange(0, len(token)-2).Draw(r, "index")
		b := rapid.Byte().Filter(func(b byte) bool { return b != token[i] }).Draw(r, "byte")
		_, err := a.Authenticate(t.Context(), token[:i]+string([]byte{b})+token[i+1:])
		require.ErrorAs(r, err, new(*Error))
	})
}
