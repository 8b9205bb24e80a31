// Package web reads the parts of HTTP requests that several endpoints share.
package web

import (
	"mime"
	"net/url"
	"strconv"

	"github.com/labstack/echo/v4"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"pgcast/server/session"
)

// Credentials returns the places where a request may carry a token or key, best first.
func Credentials(c echo.Context) []string {
	header := c.Request().Header
	return []string{
		header.Get(echo.HeaderAuthorization), c.QueryParam("access_token"),
		header.Get("Apikey"), header.Get("X-Api-Key"), c.QueryParam("apikey"),
	}
}

// PathParam returns a parameter decoded exactly once. Echo routes on the raw path only if there is one.
func PathParam(c echo.Context, name string) string {
	value := c.Param(name)
	if c.Request().URL.RawPath != "" {
		value, _ = url.PathUnescape(value) // net/http has refused a bad escape.
	}
	return value
}

// QueryFlag reads a boolean that is false when absent.
func QueryFlag(c echo.Context, name string) (bool, error) {
	values, given := c.QueryParams()[name]
	if !given {
		return false, nil
	}
	flag, err := strconv.ParseBool(values[0])
	if err != nil {
		return false, session.Invalid("%s must be true or false", name)
	}
	return flag, nil
}

// DecodeText returns a body as UTF-8, going by its byte order mark or else its declared charset.
func DecodeText(contentType string, body []byte) ([]byte, error) {
	// Nop leaves bad UTF-8 for the caller to refuse; a decoder would replace it silently.
	declared := encoding.Nop
	if _, params, _ := mime.ParseMediaType(contentType); params["charset"] != "" {
		charset, err := htmlindex.Get(params["charset"])
		if err != nil {
			return nil, session.Invalid("The charset %q is unknown; send UTF-8", params["charset"])
		}
		if charset != unicode.UTF8 {
			declared = charset
		}
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(declared.NewDecoder()), body)
	if err != nil {
		return nil, session.Invalid("The body is not text in its charset")
	}
	return text, nil
}
