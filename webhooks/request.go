package webhooks

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// settings is the column of that name from realtime._claim_webhook_deliveries.
type settings struct {
	URL          string
	Headers      map[string]string
	Secrets      []string
	Concurrency  int
	Envelope     bool
	RetrySeconds []float64 `json:"retry_seconds"`
}

// A target is a webhook's settings at the time of a claim, ready for use. It is shared: never modify it.
type target struct {
	settings
	// retries is nil if the webhook has no pauses of its own.
	retries schedule

	// url has no user or password. They are in header, with the webhook's own headers.
	url    *url.URL
	header http.Header
	keys   [][]byte
	// problem fails every attempt. It quotes neither the URL nor a secret.
	problem error
}

func newTarget(settingsJSON []byte) *target {
	t := &target{header: http.Header{"User-Agent": {"pgcast"}}}
	problem := json.Unmarshal(settingsJSON, &t.settings)
	t.Concurrency = max(t.Concurrency, 1)
	if t.RetrySeconds != nil {
		t.retries = make(schedule, len(t.RetrySeconds))
		for i, seconds := range t.RetrySeconds {
			t.retries[i] = time.Duration(seconds * float64(time.Second))
		}
	}
	for _, secret := range t.Secrets {
		key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
		t.keys, problem = append(t.keys, key), errors.Join(problem, err)
	}
	var err error
	if t.url, err = url.Parse(t.URL); err != nil || problem != nil {
		t.problem = errors.New("the URL, headers or secret are not valid")
		return t
	}
	if user := t.url.User; user != nil {
		password, _ := user.Password()
		(&http.Request{Header: t.header}).SetBasicAuth(user.Username(), password)
		t.url.User = nil
	}
	for name, value := range t.Headers {
		t.header.Set(name, value)
	}
	return t
}

// request returns the signed POST for an attempt that starts now.
func (t *target) request(ctx context.Context, d *delivery, now time.Time) (*http.Request, error) {
	if t.problem != nil {
		return nil, t.problem
	}
	body, contentType := d.payload, "application/json"
	if t.Envelope {
		body = envelope(d)
	} else if d.binary {
		contentType = "application/octet-stream"
	}
	id, timestamp := d.messageID.String(), strconv.FormatInt(now.Unix(), 10)

	header := make(http.Header, len(t.header)+9)
	header["Content-Type"] = []string{contentType}
	header["Webhook-Id"] = []string{id}
	header["Webhook-Timestamp"] = []string{timestamp}
	header["Webhook-Signature"] = []string{t.sign(id, timestamp, body)}
	header["X-Realtime-Channel"] = []string{url.PathEscape(d.topic)}
	header["X-Realtime-Event"] = []string{url.PathEscape(d.event)}
	header["X-Realtime-Private"] = []string{strconv.FormatBool(d.private)}
	if d.sender.Valid {
		header["X-Realtime-Sender"] = []string{url.PathEscape(d.sender.String)}
	}
	// With no value this header is not sent, but it lets net/http repeat the POST if the peer had closed an idle connection.
	header["Idempotency-Key"] = nil
	maps.Copy(header, t.header)

	open := func() (io.ReadCloser, error) {
		if len(body) == 0 {
			return http.NoBody, nil
		}
		return io.NopCloser(bytes.NewReader(body)), nil
	}
	request := http.Request{Method: http.MethodPost, URL: t.url, Header: header, ContentLength: int64(len(body)), GetBody: open}
	request.Body, _ = open()
	return request.WithContext(ctx), nil
}

// sign follows Standard Webhooks, with a signature for each secret that is in use.
func (t *target) sign(id, timestamp string, body []byte) string {
	signatures := make([]string, len(t.keys))
	for i, key := range t.keys {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "."))
		mac.Write(body)
		signatures[i] = "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
	}
	return strings.Join(signatures, " ")
}

// envelope puts what the X-Realtime headers say inside the signed body.
func envelope(d *delivery) []byte {
	fields := map[string]any{
		"id": d.messageID, "type": d.event, "timestamp": d.sentAt.UTC(), "channel": d.topic, "private": d.private, "sender": d.sender,
	}
	data := d.payload
	if d.binary {
		fields["encoding"] = "base64"
		data, _ = json.Marshal(d.payload)
	}
	// The payload is spliced in, since Postgres accepts deeper JSON than encoding/json does.
	head, _ := json.Marshal(fields)
	return append(append(append(head[:len(head)-1], `,"data":`...), data...), '}')
}
