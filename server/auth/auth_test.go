package auth

import (
	"encoding/base64"
	"encoding/json"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
)

const (
	jwtSecret      = "a-shared-secret-of-at-least-32-bytes"
	publishableKey = "sb_publishable_test"
	secretKey      = "sb_secret_0123456789abcdefghijklmnopqrstuv"
)

func newAuthenticator(t testing.TB, config Config) *Authenticator {
	t.Helper()
	a, err := New(config, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	return a
}

// signRaw signs a payload byte for byte. FUTURE in it stands for a time in 2100.
func signRaw(t testing.TB, method jwt.SigningMethod, key any, keyID, payload string) string {
	t.Helper()
	header, err := json.Marshal(map[string]string{"alg": method.Alg(), "kid": keyID})
	require.NoError(t, err)
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode(header) + "." + encode([]byte(strings.ReplaceAll(payload, "FUTURE", "4102444800")))
	signature, err := method.Sign(signed, key)
	require.NoError(t, err)
	return signed + "." + encode(signature)
}

func signShared(t testing.TB, payload string) string {
	return signRaw(t, jwt.SigningMethodHS256, []byte(jwtSecret), "", payload)
}

func accepted(t testing.TB, a *Authenticator, credential string) *Identity {
	t.Helper()
	identity, err := a.Authenticate(t.Context(), credential)
	require.NoError(t, err)
	return identity
}

func refused(t testing.TB, a *Authenticator, credential, want string) {
	t.Helper()
	identity, err := a.Authenticate(t.Context(), credential)
	require.Nil(t, identity)
	var refusal *Error
	require.ErrorAs(t, err, &refusal)
	require.ErrorContains(t, err, want)
	require.Equal(t, refusal.Code == "JwtKeysUnavailable", refusal.Temporary)
}

func TestKeys(t *testing.T) {
	a := newAuthenticator(t, Config{PublishableKey: publishableKey + "\r\n", SecretKey: secretKey})
	require.Equal(t, &Identity{Role: "anon", Claims: `{"role":"anon"}`}, accepted(t, a, publishableKey))
	require.Equal(t, &Identity{Role: "service_role", Claims: `{"role":"service_role"}`}, accepted(t, a, secretKey))
	require.True(t, a.IsKey("Bearer "+secretKey))
	require.False(t, a.IsKey(secretKey+"x"))
	refused(t, a, "sb_secret_other", "InvalidAPIKey")
	require.Zero(t, testing.AllocsPerRun(10, func() { _, _ = a.Authenticate(t.Context(), secretKey) }))
}

func TestUnsetKeysAndSecretMatchNothing(t *testing.T) {
	a := newAuthenticator(t, Config{PublishableKey: publishableKey, JWTSecret: "\n"})
	for _, blank := range []string{"", " \n", "Bearer ", "Bearer"} {
		refused(t, a, blank, "MissingAPIKey: API key is missing")
		require.False(t, a.IsKey(blank))
	}
	refused(t, a, signRaw(t, jwt.SigningMethodHS256, []byte("\n"), "", `{"sub":"a","exp":FUTURE}`), "JwtSignatureError")
}

func TestCredentialsAsPasted(t *testing.T) {
	a := newAuthenticator(t, Config{JWTSecret: jwtSecret + "\r\n"})
	expires := time.Unix(time.Now().Unix()+60, 0)
	token, err := Sign(jwtSecret+"\n", map[string]any{"sub": "ada", "exp": expires.Unix()})
	require.NoError(t, err)
	for _, pasted := range []string{token, " " + token + "\r\n", "Bearer " + token, "bearer  " + token + "\n"} {
		require.Equal(t, expires, accepted(t, a, pasted).Expires)
	}
	for _, method := range []jwt.SigningMethod{jwt.SigningMethodHS384, jwt.SigningMethodHS512} {
		accepted(t, a, signRaw(t, method, []byte(jwtSecret+"\r\n"), "", `{"sub":"a","exp":FUTURE}`))
	}
}

func TestForgedAndMalformedTokens(t *testing.T) {
	a := newAuthenticator(t, Config{JWTSecret: jwtSecret})
	const good = `{"sub":"a","exp":FUTURE}`
	const malformed = "MalformedJWT: The token provided is not a valid JWT"
	const forged = "JwtSignatureError: Failed to validate JWT signature"
	for _, payload := range []string{`null`, `[]`, `"a"`, ``, good + "x", "{\"sub\":\"\xff\",\"exp\":FUTURE}"} {
		refused(t, a, signShared(t, payload), malformed)
	}
	refused(t, a, "a.b.c", malformed)
	refused(t, a, signShared(t, `{"pad":"`+strings.Repeat("x", maxTokenBytes)+`"}`), "larger than 16384 bytes")
	refused(t, a, signRaw(t, jwt.SigningMethodHS256, []byte(secretKey), "", good), forged)
	refused(t, a, signRaw(t, jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, "", good), forged)

	critical := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": "a", "exp": 4102444800})
	critical.Header["crit"] = []string{"b64"}
	token, err := critical.SignedString([]byte(jwtSecret))
	require.NoError(t, err)
	refused(t, a, token, malformed)
}

func TestSignRefusesAShortSecret(t *testing.T) {
	_, err := Sign("short"+strings.Repeat(" ", 40), nil)
	require.ErrorContains(t, err, "PGCAST_JWT_SECRET has 5 bytes")
}
