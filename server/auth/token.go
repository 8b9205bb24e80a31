package auth

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/golang-jwt/jwt/v5"
)

var parser = jwt.NewParser(jwt.WithPaddingAllowed())

// algEd25519 is RFC 9864's name for EdDSA with the only curve that is accepted.
const algEd25519 = "Ed25519"

func init() {
	jwt.RegisterSigningMethod(algEd25519, func() jwt.SigningMethod { return jwt.SigningMethodEdDSA })
}

// token is a parsed JWT. Nothing in it is to be trusted before it is verified.
type token struct {
	method    jwt.SigningMethod
	keyID     string
	signed    string
	signature []byte
	claims    claims
}

// payload decodes claims without loss: the library's own types round large
// numbers or repair invalid UTF-8, and either could make two users one.
type payload struct {
	jwt.Claims // Only for the interface: the library's validator is not run.
	claims     claims
}

func (p *payload) UnmarshalJSON(data []byte) error {
	if !utf8.Valid(data) {
		return errMalformed
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode(&p.claims)
}

// parseToken does not verify, because the keys to try depend on the token.
func parseToken(text string) (*token, error) {
	var body payload
	parsed, _, err := parser.ParseUnverified(text, &body)
	if errors.Is(err, jwt.ErrTokenUnverifiable) {
		if algorithm, named := parsed.Header["alg"].(string); named {
			return nil, &Error{Code: errMalformed.Code, Text: fmt.Sprintf("The token's algorithm %.20q is not supported", algorithm)}
		}
	}
	// "crit" lists extensions that a verifier must understand, and we know none.
	if err != nil || body.claims == nil || parsed.Header["crit"] != nil {
		return nil, errMalformed
	}
	if parsed.Method == jwt.SigningMethodNone {
		return nil, errSignature
	}
	keyID, _ := parsed.Header["kid"].(string)
	return &token{
		method:    parsed.Method,
		keyID:     keyID,
		signed:    text[:strings.LastIndexByte(text, '.')],
		signature: parsed.Signature,
		claims:    body.claims,
	}, nil
}

func (t *token) usesSecret() bool {
	_, ok := t.method.(*jwt.SigningMethodHMAC)
	return ok
}

// signedBy is false for a key whose type is not that of the token's algorithm.
func (t *token) signedBy(key any) bool {
	return t.method.Verify(t.signed, t.signature, key) == nil
}

// Sign returns an HS256 token with exactly these claims.
func Sign(secret string, claims map[string]any) (string, error) {
	secret = strings.TrimSpace(secret)
	if err := validateJWTSecret(secret); err != nil {
		return "", err
	}
	signed, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims(claims)).SignedString([]byte(secret))
	if err != nil {
		return "", fmt.Errorf("sign token: %w", err)
	}
	return signed, nil
}
