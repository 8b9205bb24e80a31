// Package eventstream follows a topic at a node, as server-sent events, for the commands and tests that act as its client.
package eventstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// Subscription says what to follow. Server is the node's URL.
type Subscription struct {
	Server, Credential string
	Topic              string
	Private            bool
	// After is the id of the last event that was seen, if any.
	After string
}

// StatusError is an answer other than a stream.
type StatusError struct {
	Status int
	Text   string
}

func (e *StatusError) Error() string { return e.Text }

// Temporary reports whether the node or its proxy failed, as opposed to refusing.
func (e *StatusError) Temporary() bool { return e.Status >= http.StatusInternalServerError }

// ErrorOf reads the start of a failure's body, as one line.
func ErrorOf(response *http.Response) *StatusError {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 500))
	return &StatusError{response.StatusCode, cmp.Or(strings.Join(strings.Fields(string(body)), " "), response.Status)}
}

// Stream is an open subscription.
type Stream struct {
	io.Closer
	*Reader
	subscription Subscription
}

// Subscription returns the subscription that resumes the stream where it has got to.
func (s *Stream) Subscription() Subscription {
	resumed := s.subscription
	resumed.After = cmp.Or(s.LastID, resumed.After)
	return resumed
}

// Open returns once the node has accepted the subscription. The stream ends with ctx.
func (s Subscription) Open(ctx context.Context) (*Stream, error) {
	address := fmt.Sprintf("%s/realtime/v1/sse/%s?private=%t", s.Server, url.PathEscape(s.Topic), s.Private)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Apikey", strings.TrimSpace(s.Credential))
	request.Header.Set("Last-Event-ID", s.After)
	client := http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true,
			// A certificate rarely names the loopback address, and the key does not leave the machine.
			TLSClientConfig: &tls.Config{InsecureSkipVerify: net.ParseIP(request.URL.Hostname()).IsLoopback()},
		},
		// Following a redirect would send the key to another server.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		return nil, ErrorOf(response)
	}
	return &Stream{response.Body, NewReader(response.Body), s}, nil
}
