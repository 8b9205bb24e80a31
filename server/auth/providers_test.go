package auth

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
)

// provider is how one issuer publishes its keys, and what its tokens hold. The words in capitals are the manual's.
type provider struct {
	issuer, keysURL string
	discovery       bool
	method          jwt.SigningMethod
	// claims come after iss and exp, and give the subject "ann".
	claims string
	// foreign is what differs in another application's token. If it is empty, only the key does.
	foreign string
}

var providers = map[string]provider{
	"Auth0": {
		"https://TENANT.auth0.com/", "https://TENANT.auth0.com/.well-known/jwks.json", true, jwt.SigningMethodRS256,
		`"sub":"ann","aud":["API_IDENTIFIER","https://TENANT.auth0.com/userinfo"],"azp":"spa","scope":"openid profile"`, "API_IDENTIFIER",
	},
	"Clerk": {
		"https://INSTANCE.clerk.accounts.dev", "https://INSTANCE.clerk.accounts.dev/.well-known/jwks.json", true, jwt.SigningMethodRS256,
		`"sub":"ann","azp":"APP_ORIGIN","sid":"sess_1","fva":[7,-1],"sts":"active","v":2,"o":{"id":"org_1","rol":"admin"}`, "APP_ORIGIN",
	},
	"Cognito": {
		"https://cognito-idp.REGION.amazonaws.com/POOL_ID", "https://cognito-idp.REGION.amazonaws.com/POOL_ID/.well-known/jwks.json", true, jwt.SigningMethodRS256,
		`"sub":"ann","client_id":"CLIENT_ID","token_use":"access","scope":"openid","cognito:groups":["staff"],"username":"a"`, "CLIENT_ID",
	},
	"Entra": {
		"https://login.microsoftonline.com/TENANT/v2.0", "https://login.microsoftonline.com/TENANT/discovery/v2.0/keys", true, jwt.SigningMethodRS256,
		`"sub":"pairwise","oid":"ann","aud":"CLIENT_ID","azp":"spa","tid":"TENANT","scp":"access_as_user","roles":["Reader"],"ver":"2.0"`, "CLIENT_ID",
	},
	"Firebase": {
		"https://securetoken.google.com/PROJECT", "https://www.googleapis.com/service_accounts/v1/jwk/securetoken@system.gserviceaccount.com", true, jwt.SigningMethodRS256,
		`"sub":"ann","user_id":"ann","aud":"PROJECT","firebase":{"identities":{},"sign_in_provider":"password"}`, "PROJECT",
	},
	"Keycloak": {
		"https://HOST/realms/REALM", "https://HOST/realms/REALM/protocol/openid-connect/certs", true, jwt.SigningMethodRS256,
		`"sub":"ann","aud":"account","azp":"CLIENT_ID","typ":"Bearer","realm_access":{"roles":["offline_access"]}`, "CLIENT_ID",
	},
	"WorkOS": {
		"https://api.workos.com", "https://api.workos.com/sso/jwks/CLIENT_ID", false, jwt.SigningMethodRS256,
		`"sub":"ann","sid":"session_1","jti":"1","org_id":"org_1","role":"member","permissions":["posts:read"]`, "",
	},
	"Supabase Auth": {
		"https://PROJECT.supabase.co/auth/v1", "https://PROJECT.supabase.co/auth/v1/.well-known/jwks.json", false, jwt.SigningMethodES256,
		`"sub":"ann","aud":"authenticated","role":"authenticated","aal":"aal1","session_id":"1","is_anonymous":false`, "PROJECT",
	},
	"Better Auth": {
		"https://HOST", "https://HOST/api/auth/jwks", false, jwt.SigningMethodEdDSA,
		`"sub":"ann","id":"ann","aud":"https://HOST","emailVerified":true,"role":"user"`, "HOST",
	},
}

func signerOf(method jwt.SigningMethod) signer {
	switch method {
	case jwt.SigningMethodRS256:
		return signer{"k", method, rsaKey()}
	case jwt.SigningMethodES256:
		return newSigner("k")
	}
	_, key, _ := ed25519.GenerateKey(rand.Reader)
	return signer{"k", method, key}
}

// standIn serves the provider on loopback. onLoopback turns each of its hosts into a path there.
func (p provider) standIn(t *testing.T, key signer) (onLoopback func(string) string) {
	routes := http.NewServeMux()
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	onLoopback = strings.NewReplacer("https://", server.URL+"/").Replace
	publish := func(address string, document any) {
		routes.HandleFunc(strings.TrimPrefix(address, "https:/"), func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(document) })
	}
	publish(p.keysURL, map[string]any{"keys": []any{key.jwk("alg", p.method.Alg())}})
	if p.discovery {
		publish(trimSlash(p.issuer)+discoveryPath, map[string]any{"issuer": onLoopback(p.issuer), "jwks_uri": onLoopback(p.keysURL)})
	}
	return onLoopback
}

func TestTheManualsSettingsForEachIssuer(t *testing.T) {
	manual := string(must(os.ReadFile("../../docs/tokens.md")))
	for name, p := range providers {
		t.Run(name, func(t *testing.T) {
			key := signerOf(p.method)
			onLoopback := p.standIn(t, key)
			row := regexp.MustCompile(`(?m)^\| ` + name + ` \|([^|]+)\|`).FindStringSubmatch(manual)
			require.NotNil(t, row)
			for _, setting := range regexp.MustCompile("`(\\w+)=([^`]+)`").FindAllStringSubmatch(row[1], -1) {
				t.Setenv(setting[1], onLoopback(setting[2]))
			}
			var config Config
			must(kong.Must(&config, kong.DefaultEnvars("PGCAST")).Parse(nil))
			a := must(New(config, slog.New(slog.DiscardHandler)))

			claims := onLoopback(`{"iss":"` + p.issuer + `","exp":FUTURE,` + p.claims + `}`)
			identity, err := a.Authenticate(t.Context(), signRaw(t, p.method, key.key, key.id, claims))
			require.NoError(t, err)
			require.Equal(t, []string{RoleAuthenticated, "ann"}, []string{identity.Role, identity.Subject})

			refusal := "is not accepted"
			if p.foreign == "" {
				key.key, refusal = newRSAKey(), "JwtSignatureError"
			} else {
				claims = strings.ReplaceAll(claims, p.foreign, "other")
			}
			_, err = a.Authenticate(t.Context(), signRaw(t, p.method, key.key, key.id, claims))
			require.ErrorContains(t, err, refusal)
		})
	}
}

func TestAnyAudienceStillNeedsTheIssuer(t *testing.T) {
	key := newSigner("k")
	i := newIssuer(t, key.jwk())
	a := must(New(Config{OIDCIssuer: i.name, OIDCAudience: "*", JWKSURL: i.keysURL}, slog.New(slog.DiscardHandler)))
	for _, audience := range []string{``, `,"aud":"account"`} {
		_, err := a.Authenticate(t.Context(), key.sign(t, `,"iss":"`+i.name+`"`+audience))
		require.NoError(t, err)
	}
	_, err := a.Authenticate(t.Context(), key.sign(t, `,"iss":"other"`))
	require.ErrorContains(t, err, "issuer")

	_, err = must(New(i.config(), slog.New(slog.DiscardHandler))).Authenticate(t.Context(), key.sign(t, `,"iss":"`+i.name+`","azp":"app"`))
	require.ErrorContains(t, err, "it has no claim `aud`")
}

// renamed is a signing method under another name.
type renamed struct {
	jwt.SigningMethod
	name string
}

func (r renamed) Alg() string { return r.name }

func TestEd25519GoesByEitherName(t *testing.T) {
	key := signerOf(jwt.SigningMethodEdDSA)
	for _, published := range []string{"EdDSA", "Ed25519"} {
		i := newIssuer(t, key.jwk("alg", published))
		a := must(New(i.config(), slog.New(slog.DiscardHandler)))
		authenticate := func(algorithm string) error {
			_, err := a.Authenticate(t.Context(), signer{key.id, renamed{key.method, algorithm}, key.key}.sign(t, i.claims()))
			return err
		}
		require.NoError(t, authenticate("EdDSA"))
		require.NoError(t, authenticate("Ed25519"))
		require.ErrorContains(t, authenticate("Ed448"), `algorithm "Ed448" is not supported`)
	}
}
