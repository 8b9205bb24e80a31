package auth

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/require"
)

func TestBadSettingsAreNamedButNotQuoted(t *testing.T) {
	const long = "hidden-hidden-hidden-hidden-hidden"
	for want, config := range map[string]Config{
		"set at least one of PGCAST_JWT_SECRET":            {JWTSecret: "\r\n"},
		"PGCAST_JWT_SECRET has 6 bytes":                    {JWTSecret: "hidden"},
		"PGCAST_SECRET_KEY has 6 bytes":                    {SecretKey: "hidden"},
		"PGCAST_PUBLISHABLE_KEY and PGCAST_SECRET_KEY are": {PublishableKey: long, SecretKey: long + "\n"},
		"PGCAST_PUBLISHABLE_KEY and PGCAST_JWT_SECRET are": {PublishableKey: long, JWTSecret: long},
		"PGCAST_SECRET_KEY and PGCAST_JWT_SECRET are":      {SecretKey: long, JWTSecret: long},
		"PGCAST_PUBLISHABLE_KEY holds a secret key":        {PublishableKey: "sb_secret_" + long},
		"PGCAST_SECRET_KEY holds a publishable key":        {SecretKey: "sb_publishable_" + long},
		"PGCAST_JWT_SECRET holds a PEM":                    {JWTSecret: "-----BEGIN PUBLIC KEY-----\n" + long},
		`PGCAST_JWT_ROLES lists "none"`:                    {JWTSecret: long, JWTRoles: []string{"none\r"}},
		"at most 63 bytes":                                 {JWTSecret: long, JWTRoles: []string{strings.Repeat("r", 64)}},
		"needs PGCAST_OIDC_AUDIENCE":                       {OIDCIssuer: "https://127.0.0.1", OIDCAudience: ","},
		"either * or a list":                               {OIDCIssuer: "https://127.0.0.1", OIDCAudience: "app, *"},
		"set PGCAST_OIDC_ISSUER too":                       {JWTSecret: long, OIDCAudience: "app"},
		"set PGCAST_JWKS_URL or":                           {JWTSecret: long, JWKSAudience: "app"},
		"PGCAST_OIDC_ISSUER is not a URL":                  {OIDCIssuer: "localhost", OIDCAudience: "app"},
		"PGCAST_JWKS_URL is not a URL":                     {JWKSURL: "localhost/keys?key=hidden"},
		"PGCAST_JWT_PUBLIC_KEY_FILE: open":                 {JWTPublicKeyFile: "missing.pem"},
		"save it to a file":                                {JWTPublicKeyFile: "-----BEGIN PRIVATE KEY-----\nhidden"},
	} {
		_, err := New(config, slog.New(slog.DiscardHandler))
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hidden")
	}
}

func TestFlagsAndVariables(t *testing.T) {
	parse := func() Config {
		var config Config
		_, err := kong.Must(&config, kong.DefaultEnvars("PGCAST")).Parse(nil)
		require.NoError(t, err)
		return config.normalized()
	}
	require.Equal(t, Config{}.normalized(), parse())

	t.Setenv("PGCAST_JWT_ROLES", "customer, staff\r\n")
	t.Setenv("PGCAST_JWT_SUBJECT_CLAIM", "user_id,sub")
	t.Setenv("PGCAST_JWKS_URL", "http://127.0.0.1/keys\r")
	want := Config{JWTRoles: []string{"customer", "staff"}, JWTSubjectClaim: []string{"user_id", "sub"}, JWKSURL: "http://127.0.0.1/keys"}
	require.Equal(t, want.normalized(), parse())
}
