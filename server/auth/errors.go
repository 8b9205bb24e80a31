package auth

import (
	"fmt"
	"time"
)

// Error is a refusal that is safe to show to the client and to log: it never
// contains the credential. Values may be shared, so do not modify one.
type Error struct {
	Code, Text string
	// Temporary means that the issuer's keys could not be had: the same
	// credential may work on a retry.
	Temporary bool
}

func (e *Error) Error() string { return e.Code + ": " + e.Text }

var (
	errMissing    = &Error{Code: "MissingAPIKey", Text: "API key is missing"}
	errUnknownKey = &Error{Code: "InvalidAPIKey", Text: "The API key is neither this server's publishable key nor its secret key"}
	errMalformed  = &Error{Code: "MalformedJWT", Text: "The token provided is not a valid JWT"}
	errNoKeyOrJWT = &Error{Code: errMalformed.Code, Text: errMalformed.Text + ", nor this server's publishable key or secret key"}
	errTooLarge   = &Error{Code: "MalformedJWT", Text: fmt.Sprintf("The token is larger than %d bytes", maxTokenBytes)}
	errSignature  = &Error{Code: "JwtSignatureError", Text: "Failed to validate JWT signature"}
	errIncomplete = invalid("Fields `role` and `exp` are required in JWT")
	errNoKeys     = &Error{Code: "JwtKeysUnavailable", Text: "The key that signed the token could not be fetched from its issuer; try again", Temporary: true}
)

// Expired is the refusal for a token whose expiry, at, has passed.
func Expired(at, now time.Time) *Error {
	return invalid("Token has expired %d seconds ago", max(0, now.Unix()-at.Unix()))
}

// invalid refuses a token because of its claims.
func invalid(format string, args ...any) *Error {
	return &Error{Code: "InvalidJWTToken", Text: fmt.Sprintf(format, args...)}
}
