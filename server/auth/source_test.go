package auth

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
)

func pemBlock(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func (s signer) pem() string {
	return pemBlock("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(s.key.Public())))
}

func writeFile(t testing.TB, content string) string {
	path := filepath.Join(t.TempDir(), "keys.pem")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestIssuerRotatesKeysThenGoesDown(t *testing.T) {
	first, second, encryption := signer{"1", jwt.SigningMethodRS256, rsaKey()}, newSigner("2"), newSigner("enc")
	i := newIssuer(t, encryption.jwk("use", "enc"), first.jwk())
	a := newAuthenticator(t, i.config())

	identity := accepted(t, a, first.sign(t, i.claims()))
	require.Equal(t, "authenticated", identity.Role)
	require.Equal(t, "auth0|abc", identity.Subject)

	i.publish(encryption.jwk("use", "enc"), first.jwk(), second.jwk())
	accepted(t, a, second.sign(t, i.claims()))
	accepted(t, a, first.sign(t, i.claims()))
	require.EqualValues(t, 2, i.fetches.Load())

	i.server.Close()
	a.sources[0].keys.demands.SetLimit(1e9) // So that the next miss does try the issuer.
	refused(t, a, newSigner("3").sign(t, i.claims()), "JwtKeysUnavailable")
	require.NotEmpty(t, a.sources[0].keys.failure)
	accepted(t, a, first.sign(t, i.claims()))
	accepted(t, a, second.sign(t, i.claims()))
	refused(t, a, newSigner("2").sign(t, i.claims()), "JwtSignatureError")
}

func TestEveryAlgorithm(t *testing.T) {
	signers := []signer{
		newSigner("p256"),
		{"p384", jwt.SigningMethodES384, must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))},
		{"p521", jwt.SigningMethodES512, must(ecdsa.GenerateKey(elliptic.P521(), rand.Reader))},
		{"ed", jwt.SigningMethodEdDSA, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))},
	}
	for _, name := range []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"} {
		signers = append(signers, signer{name, jwt.GetSigningMethod(name), rsaKey()})
	}
	var jwks []any
	var file strings.Builder
	for _, s := range signers {
		jwks = append(jwks, s.jwk("alg", s.method.Alg()))
		file.WriteString(s.pem())
	}
	for _, config := range []Config{{JWKSURL: newIssuer(t, jwks...).keysURL}, {JWTPublicKeyFile: writeFile(t, file.String())}} {
		a := newAuthenticator(t, config)
		for _, s := range signers {
			accepted(t, a, s.sign(t, ""))
			s.id = ""
			accepted(t, a, s.sign(t, ""))
		}
	}
}

func TestKeysThatMustNotVerify(t *testing.T) {
	good, other := newSigner("good"), newSigner("other")
	weak := signer{"other", jwt.SigningMethodRS256, must(rsa.GenerateKey(rand.Reader, 1024))}
	pss := signer{"other", jwt.SigningMethodPS256, rsaKey()}
	for name, c := range map[string]struct {
		jwk   any
		token string
	}{
		"for encryption":        {other.jwk("use", "enc"), other.sign(t, "")},
		"for wrapping":          {other.jwk("key_ops", []string{"wrapKey"}), other.sign(t, "")},
		"for another algorithm": {pss.jwk("alg", "RS256"), pss.sign(t, "")},
		"weak":                  {weak.jwk(), weak.sign(t, "")},
		"broken":                {other.jwk("x", "!"), other.sign(t, "")},
		"off its curve":         {other.jwk("x", "AQ"), other.sign(t, "")},
		"of a new type":         {other.jwk("kty", "AKP"), other.sign(t, "")},
		"no object":             {7, other.sign(t, "")},
		"a published secret": {
			map[string]string{"kty": "oct", "k": "c2VjcmV0"},
			signRaw(t, jwt.SigningMethodHS256, []byte("secret"), "", `{"sub":"a","exp":FUTURE}`),
		},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAuthenticator(t, Config{JWKSURL: newIssuer(t, c.jwk, good.jwk("x5c", []string{"odd"})).keysURL})
			accepted(t, a, good.sign(t, ""))
			refused(t, a, c.token, "JwtSignatureError")
		})
	}
}

func TestIssuerAndAudienceAreChecked(t *testing.T) {
	s := newSigner("1")
	i := newIssuer(t, s.jwk())
	alone, beside := i.config(), i.config()
	alone.OIDCIssuer += ".well-known/openid-configuration\r\n"
	// The same keys by two more roads, neither of which may skip the checks.
	beside.JWKSURL, beside.JWTPublicKeyFile = i.keysURL, writeFile(t, s.pem())
	for _, config := range []Config{alone, beside} {
		a := newAuthenticator(t, config)
		accepted(t, a, s.sign(t, fmt.Sprintf(`,"iss":%q,"aud":"app"`, i.name)))
		for _, audience := range []string{`"api"`, `[]`, `[["app"],{}]`, `null`} {
			refused(t, a, s.sign(t, fmt.Sprintf(`,"iss":%q,"aud":%s`, i.name, audience)), "_AUDIENCE")
		}
		refused(t, a, s.sign(t, fmt.Sprintf(`,"iss":%q,"aud":"app"`, i.name+"2")), "_ISSUER")
		refused(t, a, s.sign(t, `,"aud":"app"`), "_ISSUER")
	}
}

func TestAllSourcesTogether(t *testing.T) {
	fromIssuer, fromSet, fromFile := newSigner("1"), newSigner("1"), newSigner("1")
	i := newIssuer(t, fromIssuer.jwk())
	i.down.Store(true)
	config := i.config()
	config.JWTSecret, config.PublishableKey = jwtSecret, publishableKey
	config.JWKSURL, config.JWTPublicKeyFile = newIssuer(t, fromSet.jwk()).keysURL, writeFile(t, fromFile.pem())
	refused(t, newAuthenticator(t, config), fromFile.sign(t, ""), "PGCAST_JWKS_ISSUER")

	config.JWKSIssuer, config.JWKSAudience = "*", "*"
	a := newAuthenticator(t, config)
	accepted(t, a, publishableKey)
	accepted(t, a, signShared(t, `{"sub":"a","exp":FUTURE}`))
	accepted(t, a, fromSet.sign(t, ""))
	accepted(t, a, fromFile.sign(t, ""))
	refused(t, a, fromIssuer.sign(t, i.claims()), "JwtKeysUnavailable")
	i.down.Store(false)
	accepted(t, a, fromIssuer.sign(t, i.claims()))

	refused(t, a, signRaw(t, jwt.SigningMethodHS256, []byte(fromFile.pem()), "1", `{"sub":"a","exp":FUTURE}`), "JwtSignatureError")

	config.JWTOutsideServiceRole = true
	trusting := newAuthenticator(t, config)
	for _, s := range []signer{fromIssuer, fromSet, fromFile} {
		token := s.sign(t, i.claims()+`,"role":"service_role"`)
		refused(t, a, token, "PGCAST_JWT_OUTSIDE_SERVICE_ROLE")
		require.Equal(t, "service_role", accepted(t, trusting, token).Role)
	}
}

func TestPEMFile(t *testing.T) {
	certified, legacy, next := newSigner(""), signer{"", jwt.SigningMethodRS256, rsaKey()}, newSigner("")
	certificate := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, certified.key.Public(), certified.key))
	content := pemBlock("CERTIFICATE", certificate) + pemBlock("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(&rsaKey().PublicKey))
	path := writeFile(t, "\ufeff"+strings.ReplaceAll(content, "\n", "\r\n"))
	a := newAuthenticator(t, Config{JWTPublicKeyFile: path})
	accepted(t, a, certified.sign(t, ""))
	accepted(t, a, legacy.sign(t, ""))

	require.NoError(t, os.WriteFile(path, []byte(next.pem()), 0o600))
	accepted(t, a, next.sign(t, ""))
	refused(t, a, legacy.sign(t, ""), "JwtSignatureError")

	for want, content := range map[string]string{
		"openssl pkey -pubout": pemBlock("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(next.key))),
		"has no -----BEGIN":    "ssh-ed25519 AAAA",
		"more than 32 keys":    strings.Repeat(next.pem(), 33),
	} {
		_, err := New(Config{JWTPublicKeyFile: writeFile(t, content)}, slog.New(slog.DiscardHandler))
		require.ErrorContains(t, err, want)
	}
}

func TestLoadFailuresAreLoggedWithoutTheAddress(t *testing.T) {
	s := newSigner("1")
	for want, spoil := range map[string]func(*issuer){
		"status 502":     func(i *issuer) { i.down.Store(true) },
		"calls itself":   func(i *issuer) { i.name += "other" },
		"no jwks_uri":    func(i *issuer) { i.keysURL = "" },
		"unsupported":    func(i *issuer) { i.keysURL = "other:?key=hidden" },
		"answer has no":  func(i *issuer) { i.body.Store(`{"error":"busy"}`) },
		"invalid char":   func(i *issuer) { i.body.Store("<html>") },
		"larger than 10": func(i *issuer) { i.body.Store(strings.Repeat(" ", maxDocumentBytes+1)) },
	} {
		i := newIssuer(t, s.jwk())
		var log bytes.Buffer
		a, token := must(New(i.config(), slog.New(slog.NewTextHandler(&log, nil)))), s.sign(t, i.claims())
		spoil(i)
		refused(t, a, token, "JwtKeysUnavailable")
		refused(t, a, token, "JwtKeysUnavailable")
		require.Equal(t, 1, strings.Count(log.String(), want), log.String())
		require.NotContains(t, log.String(), "hidden")
	}
}

func TestHTTPSNeverLeadsToHTTP(t *testing.T) {
	plain := newIssuer(t)
	secure := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == discoveryPath {
			fmt.Fprintf(w, `{"issuer":"https://%s","jwks_uri":%q}`, r.Host, plain.keysURL)
			return
		}
		http.Redirect(w, r, plain.keysURL, http.StatusFound)
	}))
	defer secure.Close()
	original := client.Transport
	client.Transport = secure.Client().Transport
	defer func() { client.Transport = original }()

	_, err := fetchIssuerKeys(t.Context(), secure.URL)
	require.ErrorIs(t, err, errDowngrade)
	_, err = fetchKeySet(t.Context(), secure.URL)
	require.ErrorIs(t, err, errDowngrade)
	require.Zero(t, plain.fetches.Load())
}

func TestRunStopsWhileAnIssuerHangs(t *testing.T) {
	asked := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		close(asked)
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	a := newAuthenticator(t, Config{JWKSURL: server.URL, JWTSecret: jwtSecret})
	run(t, a)
	<-asked
	accepted(t, a, signShared(t, `{"sub":"a","exp":FUTURE}`))
}

func BenchmarkAuthenticate(b *testing.B) {
	const claims = `,"aud":"authenticated","email":"a@example.com","app_metadata":{"provider":"email","providers":["email"]},"role":"authenticated"`
	for _, s := range []signer{{method: jwt.SigningMethodHS256}, {"", jwt.SigningMethodRS256, rsaKey()}, newSigner("")} {
		b.Run(s.method.Alg(), func(b *testing.B) {
			config, token := Config{JWTSecret: jwtSecret}, signShared(b, `{"sub":"a","exp":FUTURE`+claims+`}`)
			if s.key != nil {
				config, token = Config{JWTPublicKeyFile: writeFile(b, s.pem())}, s.sign(b, claims)
			}
			a := newAuthenticator(b, config)
			for b.Loop() {
				accepted(b, a, token)
			}
		})
	}
}
