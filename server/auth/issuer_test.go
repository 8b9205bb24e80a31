package auth

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRSAKey() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) }

var rsaKey = sync.OnceValue(newRSAKey)

// signer is a private key with the id and algorithm that its tokens name.
type signer struct {
	id     string
	method jwt.SigningMethod
	key    crypto.Signer
}

func newSigner(id string) signer {
	return signer{id, jwt.SigningMethodES256, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
}

func (s signer) sign(t testing.TB, claims string) string {
	return signRaw(t, s.method, s.key, s.id, `{"sub":"auth0|abc","exp":FUTURE`+claims+`}`)
}

// jwk returns the public key as a JWK, with members given as name, value, ...
func (s signer) jwk(members ...any) map[string]any {
	var jwk map[string]any
	parsed := must(jwkset.NewJWKFromKey(s.key.Public(), jwkset.JWKOptions{Metadata: jwkset.JWKMetadataOptions{KID: s.id}}))
	if err := json.Unmarshal(must(json.Marshal(parsed.Marshal())), &jwk); err != nil {
		panic(err)
	}
	for i := 0; i < len(members); i += 2 {
		jwk[members[i].(string)] = members[i+1]
	}
	return jwk
}

// issuer is an OpenID provider on loopback, with a path and an unusual jwks_uri.
type issuer struct {
	server        *httptest.Server
	name, keysURL string
	body          atomic.Value
	down          atomic.Bool
	fetches       atomic.Int32
}

func newIssuer(t *testing.T, keys ...any) *issuer {
	i := &issuer{}
	i.publish(keys...)
	i.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case i.down.Load():
			w.WriteHeader(http.StatusBadGateway)
		case r.URL.Path == "/tenant"+discoveryPath:
			fmt.Fprintf(w, `{"issuer":%q,"jwks_uri":%q}`, i.name, i.keysURL)
		case r.URL.RequestURI() == "/odd/certs?key=hidden":
			i.fetches.Add(1)
			fmt.Fprint(w, i.body.Load())
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(i.server.Close)
	i.name, i.keysURL = i.server.URL+"/tenant/", i.server.URL+"/odd/certs?key=hidden"
	return i
}

func (i *issuer) publish(keys ...any) {
	i.body.Store(string(must(json.Marshal(map[string]any{"keys": append([]any{}, keys...)}))))
}

func (i *issuer) config() Config { return Config{OIDCIssuer: i.name, OIDCAudience: "other, app"} }

// claims puts a token in the issuer's scope.
func (i *issuer) claims() string { return fmt.Sprintf(`,"iss":%q,"aud":["api","app"]`, i.name) }

// run runs a until the test ends.
func run(t *testing.T, a *Authenticator) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- a.Run(ctx) }()
	t.Cleanup(func() {
		cancel()
		require.NoError(t, <-done)
	})
}
