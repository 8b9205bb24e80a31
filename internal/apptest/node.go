package apptest

import (
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
	"pgcast/server/auth"
)

// The credentials of every [Node].
const (
	JWTSecret      = "a-secret-for-tests-of-at-least-32-bytes"
	PublishableKey = "sb_publishable_for_tests"
	SecretKey      = "sb_secret_for_tests_of_at_least_32_bytes"
)

// Node is a running pgcast serve.
type Node struct {
	*Process
	// Addr is host:port, and URL the same with http://.
	Addr, URL string
	env       []string
}

// Serve starts a node on a free port. Settings are given as NAME=value, and override the defaults.
func Serve(t testing.TB, db *pgtest.DB, settings ...string) *Node {
	t.Helper()
	n := &Node{env: slices.Concat(route(t, db), []string{
		"PGCAST_JWT_SECRET=" + JWTSecret, "PGCAST_PUBLISHABLE_KEY=" + PublishableKey, "PGCAST_SECRET_KEY=" + SecretKey,
		// A Socket reads, and so answers pings, only when asked to, however long a slow test takes to ask.
		"PGCAST_PING_INTERVAL=10m", "PGCAST_STALL_TIMEOUT=10m",
	}, settings)}
	n.start(t, "127.0.0.1:0")
	return n
}

func (n *Node) start(t testing.TB, addr string) {
	t.Helper()
	n.Process = Start(t, Command(t, slices.Concat(n.env, []string{"serve", "--addr", addr})...))
	addr, err := n.ListenAddr(pgtest.Patience)
	require.NoError(t, err)
	n.Addr, n.URL = addr, "http://"+addr
}

// Restart starts a node that was stopped or killed again, at the same address.
func (n *Node) Restart() {
	n.t.Helper()
	n.start(n.t, n.Addr)
}

// Response is an HTTP response that has been read.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// Request makes an HTTP request. Headers are given as name and value in turn.
func (n *Node) Request(method, path, body string, headers ...string) Response {
	n.t.Helper()
	response := n.open(method, path, body, headers)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(n.t, err)
	return Response{response.StatusCode, response.Header, string(text)}
}

func (n *Node) open(method, path, body string, headers []string) *http.Response {
	n.t.Helper()
	request, err := http.NewRequest(method, n.URL+path, strings.NewReader(body))
	require.NoError(n.t, err)
	request.Header, request.Close = headerOf(headers), true
	request.Host = request.Header.Get("Host")
	response, err := (&http.Client{Timeout: 2 * pgtest.Patience}).Do(request)
	require.NoError(n.t, err)
	return response
}

func headerOf(namesAndValues []string) http.Header {
	header := http.Header{}
	for pair := range slices.Chunk(namesAndValues, 2) {
		header.Set(pair[0], pair[1])
	}
	return header
}

// Object is a JSON object.
type Object = map[string]any

// Token returns a token for a signed-in user that lasts an hour, unless more claims say otherwise.
func Token(t testing.TB, subject string, more ...Object) string {
	t.Helper()
	claims := Object{"role": "authenticated", "sub": subject, "exp": time.Now().Add(time.Hour).Unix()}
	for _, extra := range more {
		maps.Copy(claims, extra)
	}
	token, err := auth.Sign(JWTSecret, claims)
	require.NoError(t, err)
	return token
}
