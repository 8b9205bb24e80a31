package auth

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
)

const (
	minSecretBytes = 32
	maxRoleBytes   = 63 // Postgres would cut a longer name down to some other role's.
)

// Config says which credentials are accepted. The zero value of a field is its
// default, and whitespace around a value is ignored.
type Config struct {
	JWTSecret      string `name:"jwt-secret" default:"" help:"Shared secret that verifies HS256, HS384 and HS512 tokens; 32 bytes or more."`
	PublishableKey string `name:"publishable-key" default:"" help:"API key for browsers and apps; it has the role anon."`
	SecretKey      string `name:"secret-key" default:"" help:"API key for your servers; it has the role service_role. 32 bytes or more."`

	OIDCIssuer   string `name:"oidc-issuer" default:"" help:"URL of an OpenID Connect issuer whose tokens are accepted."`
	OIDCAudience string `name:"oidc-audience" default:"" help:"Audience that the issuer's tokens must name; of several, separated by commas, any one; * for any."`

	JWKSURL          string `name:"jwks-url" default:"" help:"URL of a JSON Web Key Set whose keys verify tokens."`
	JWTPublicKeyFile string `name:"jwt-public-key-file" default:"" help:"PEM file of public keys or certificates that verify tokens."`
	JWKSIssuer       string `name:"jwks-issuer" default:"" help:"Issuer required of tokens that the key set or PEM file verifies; * for any. Defaults to the OIDC issuer, if set."`
	JWKSAudience     string `name:"jwks-audience" default:"" help:"Audience required of tokens that the key set or PEM file verifies; * for any. Defaults to the OIDC audience, if set."`

	JWTRoles              []string `name:"jwt-roles" default:"" help:"Database roles that a token may name besides anon, authenticated and service_role."`
	JWTSubjectClaim       []string `name:"jwt-subject-claim" default:"sub" help:"Claim that identifies the user; of several, the first that a token has."`
	JWTAudienceClaim      []string `name:"jwt-audience-claim" default:"aud" help:"Claim that names the application a token is for, such as azp or client_id; of several, the first that a token has."`
	JWTRoleClaim          []string `name:"jwt-role-claim" default:"role" help:"Claim that names the database role; of several, the first that a token has."`
	JWTIgnoreRole         bool     `name:"jwt-ignore-role" default:"false" help:"Ignore the role claim: every token needs a subject and is authenticated."`
	JWTAllowNoExpiry      bool     `name:"jwt-allow-no-expiry" default:"false" help:"Accept tokens that have no exp claim. They are valid until their key is replaced."`
	JWTOutsideServiceRole bool     `name:"jwt-outside-service-role" default:"false" help:"Let tokens verified by the issuer, key set or PEM file have the role service_role."`
}

// normalized trims every value and fills in the defaults.
func (c Config) normalized() Config {
	for _, value := range []*string{
		&c.JWTSecret, &c.PublishableKey, &c.SecretKey, &c.OIDCIssuer, &c.OIDCAudience,
		&c.JWKSURL, &c.JWTPublicKeyFile, &c.JWKSIssuer, &c.JWKSAudience,
	} {
		*value = strings.TrimSpace(*value)
	}
	c.JWTRoles = cleanList(c.JWTRoles)
	if c.JWTSubjectClaim = cleanList(c.JWTSubjectClaim); c.JWTSubjectClaim == nil {
		c.JWTSubjectClaim = []string{"sub"}
	}
	if c.JWTRoleClaim = cleanList(c.JWTRoleClaim); c.JWTRoleClaim == nil {
		c.JWTRoleClaim = []string{"role"}
	}
	if c.JWTAudienceClaim = cleanList(c.JWTAudienceClaim); c.JWTAudienceClaim == nil {
		c.JWTAudienceClaim = []string{"aud"}
	}
	return c
}

// cleanList returns the trimmed, distinct, non-empty items, or nil.
func cleanList(items []string) []string {
	var clean []string
	for _, item := range items {
		if item = strings.TrimSpace(item); item != "" && !slices.Contains(clean, item) {
			clean = append(clean, item)
		}
	}
	return clean
}

func commaList(text string) []string { return cleanList(strings.Split(text, ",")) }

func (c Config) validate() error {
	if c.JWTSecret+c.PublishableKey+c.SecretKey+c.OIDCIssuer+c.JWKSURL+c.JWTPublicKeyFile == "" {
		return errors.New("no client could connect: set at least one of PGCAST_JWT_SECRET, PGCAST_PUBLISHABLE_KEY, " +
			"PGCAST_SECRET_KEY, PGCAST_OIDC_ISSUER, PGCAST_JWKS_URL and PGCAST_JWT_PUBLIC_KEY_FILE")
	}
	return errors.Join(c.validateSecrets(), c.validateSources(), c.validateRoles())
}

func (c Config) validateSecrets() error {
	const differ = "%s and %s are the same: give each a value of its own"
	switch {
	case c.PublishableKey != "" && c.PublishableKey == c.SecretKey:
		return fmt.Errorf(differ, "PGCAST_PUBLISHABLE_KEY", "PGCAST_SECRET_KEY")
	case c.PublishableKey != "" && c.PublishableKey == c.JWTSecret:
		return fmt.Errorf(differ, "PGCAST_PUBLISHABLE_KEY", "PGCAST_JWT_SECRET")
	case c.SecretKey != "" && c.SecretKey == c.JWTSecret:
		return fmt.Errorf(differ, "PGCAST_SECRET_KEY", "PGCAST_JWT_SECRET")
	case strings.HasPrefix(c.PublishableKey, "sb_secret_"):
		return errors.New("PGCAST_PUBLISHABLE_KEY holds a secret key (sb_secret_...): move it to PGCAST_SECRET_KEY")
	case strings.HasPrefix(c.SecretKey, "sb_publishable_"):
		return errors.New("PGCAST_SECRET_KEY holds a publishable key (sb_publishable_...): move it to PGCAST_PUBLISHABLE_KEY")
	case c.SecretKey != "" && len(c.SecretKey) < minSecretBytes:
		return tooShort("PGCAST_SECRET_KEY", c.SecretKey)
	case c.JWTSecret != "":
		return validateJWTSecret(c.JWTSecret)
	}
	return nil
}

func validateJWTSecret(secret string) error {
	if len(secret) < minSecretBytes {
		return tooShort("PGCAST_JWT_SECRET", secret)
	}
	// Anyone who has a public key could sign with it, were it used as a secret.
	if strings.Contains(secret, "-----BEGIN ") || strings.HasPrefix(secret, "{") && strings.Contains(secret, `"kty"`) {
		return errors.New("PGCAST_JWT_SECRET holds a PEM or JSON key, not a shared secret: use PGCAST_JWT_PUBLIC_KEY_FILE or PGCAST_JWKS_URL")
	}
	return nil
}

func tooShort(variable, secret string) error {
	return fmt.Errorf("%s has %d bytes and needs %d or more: make one with `openssl rand -hex 32`", variable, len(secret), minSecretBytes)
}

func (c Config) validateSources() error {
	hasOwnKeys := c.JWKSURL != "" || c.JWTPublicKeyFile != ""
	switch {
	case c.OIDCIssuer != "" && commaList(c.OIDCAudience) == nil:
		return errors.New("PGCAST_OIDC_ISSUER needs PGCAST_OIDC_AUDIENCE, or tokens made for any other application would be accepted: " +
			"set it to the aud claim of your tokens, or to * if the issuer serves no other")
	case mixesWildcard(c.OIDCAudience) || mixesWildcard(c.JWKSAudience):
		return errors.New("PGCAST_OIDC_AUDIENCE and PGCAST_JWKS_AUDIENCE take either * or a list of exact names")
	case c.OIDCAudience != "" && c.OIDCIssuer == "" && !hasOwnKeys:
		return errors.New("PGCAST_OIDC_AUDIENCE has no effect alone: set PGCAST_OIDC_ISSUER too")
	case c.JWKSIssuer+c.JWKSAudience != "" && !hasOwnKeys:
		return errors.New("PGCAST_JWKS_ISSUER and PGCAST_JWKS_AUDIENCE have no effect alone: set PGCAST_JWKS_URL or PGCAST_JWT_PUBLIC_KEY_FILE too")
	}
	return errors.Join(validateURL("PGCAST_OIDC_ISSUER", c.OIDCIssuer), validateURL("PGCAST_JWKS_URL", c.JWKSURL))
}

func mixesWildcard(audiences string) bool {
	return audiences != "*" && slices.Contains(commaList(audiences), "*")
}

// validateURL does not quote the value, which may carry a password or a key.
func validateURL(variable, value string) error {
	if value == "" {
		return nil
	}
	if u, err := url.Parse(value); err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return fmt.Errorf("%s is not a URL: give all of it, starting with https://", variable)
	}
	return nil
}

func (c Config) validateRoles() error {
	for _, role := range c.JWTRoles {
		if strings.EqualFold(role, "none") {
			return errors.New(`PGCAST_JWT_ROLES lists "none", which to Postgres means the server's own login: remove it`)
		}
		if len(role) > maxRoleBytes {
			return fmt.Errorf("PGCAST_JWT_ROLES lists %q, but a role's name has at most %d bytes: separate roles with commas", role, maxRoleBytes)
		}
	}
	return nil
}

// Keys returns the settings that tell one deployment's credentials from another's. It includes the secrets.
func (c Config) Keys() []string {
	c = c.normalized()
	// The file's contents count, since its path is often the same everywhere. If it cannot be read, New reports that.
	publicKeys, _ := os.ReadFile(c.JWTPublicKeyFile)
	return []string{c.JWTSecret, c.SecretKey, c.PublishableKey, c.OIDCIssuer, c.OIDCAudience, c.JWKSURL, c.JWKSIssuer, c.JWKSAudience, string(publicKeys)}
}
