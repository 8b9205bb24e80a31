package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

const (
	discoveryPath = "/.well-known/openid-configuration"
	maxRedirects  = 5
)

var errDowngrade = errors.New("an https address leads to a plain http one, where anyone on the way could swap the keys")

var client = &http.Client{
	// Loads are minutes apart, and an idle connection's goroutines would outlive Run.
	Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
	CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects {
			return fmt.Errorf("more than %d redirects", maxRedirects)
		}
		return checkHop(via[len(via)-1].URL.String(), next.URL.String())
	},
}

func checkHop(from, to string) error {
	secure := func(address string) bool { return strings.HasPrefix(strings.ToLower(address), "https:") }
	if secure(from) && !secure(to) {
		return errDowngrade
	}
	return nil
}

// fetchIssuerKeys runs discovery every time, so that the key set may move.
func fetchIssuerKeys(ctx context.Context, issuer string) ([]publicKey, error) {
	var document struct {
		Issuer  string `json:"issuer"`
		JWKSURI string `json:"jwks_uri"`
	}
	err := getJSON(ctx, issuer+discoveryPath, &document)
	switch {
	case err != nil:
	case trimSlash(document.Issuer) != issuer:
		err = fmt.Errorf("the provider calls itself %.200q: set PGCAST_OIDC_ISSUER to that, or use PGCAST_JWKS_URL with PGCAST_JWKS_ISSUER", document.Issuer)
	case document.JWKSURI == "":
		err = errors.New("the answer has no jwks_uri")
	default:
		err = checkHop(issuer, document.JWKSURI)
	}
	if err != nil {
		return nil, fmt.Errorf("get %s: %w", discoveryPath, err)
	}
	return fetchKeySet(ctx, document.JWKSURI)
}

// fetchKeySet returns a set's usable signing keys. A well-formed set with none
// is no error: that is how an issuer withdraws its last key.
func fetchKeySet(ctx context.Context, address string) ([]publicKey, error) {
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := getJSON(ctx, address, &set); err != nil {
		return nil, fmt.Errorf("get the key set: %w", err)
	}
	if set.Keys == nil {
		return nil, errors.New(`get the key set: the answer has no "keys"`)
	}
	var keys []publicKey
	for _, data := range set.Keys {
		if key, ok := parseJWK(data); ok {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// getJSON keeps the address out of its errors, since it may carry a key.
func getJSON(ctx context.Context, address string, into any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return errors.New("its address is not a URL")
	}
	request.Header.Set("Accept", "application/json, application/jwk-set+json")
	request.Header.Set("User-Agent", "pgcast")
	response, err := client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d", response.StatusCode)
	}
	data, err := readDocument(response.Body)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}
