package server_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func postJSON(node *apptest.Node, path, body string, headers ...string) apptest.Response {
	return node.Request(http.MethodPost, path, body,
		append([]string{"Content-Type", "application/json", "Apikey", apptest.PublishableKey}, headers...)...)
}

func requireResponse(t *testing.T, response apptest.Response, status int, text string) {
	t.Helper()
	require.Equal(t, status, response.Status, response.Body)
	require.Contains(t, response.Body, text)
}

func TestSingleBroadcasts(t *testing.T) {
	_, node := start(t)
	s := node.Dial(v2)
	for path, topic := range map[string]string{"a:b": "a:b", "a%3Ab%2Fc": "a:b/c", "a%20b": "a b", "100%25": "100%", "%2541%2F": "%41/"} {
		s.Join(topic, "", nil)
		requireResponse(t, postJSON(node, "/realtime/v1/api/broadcast/"+path+"/events/"+path, `{"n":1}`), http.StatusAccepted, "")
		frame := s.ExpectBroadcast(topic)
		require.Equal(t, []any{"realtime:" + topic, true, `{"sender":""}`}, []any{frame.Topic, frame.Binary, frame.Get("meta")})
	}

	const path = "/api/broadcast/a:b/events/e"
	postJSON(node, path, `[1]`)
	require.JSONEq(t, `{"_json":[1]}`, s.Next().Get("payload"))
	postJSON(node, path, "\x00\xff", "Content-Type", "application/octet-stream")
	require.Equal(t, []byte{0, 0xff}, s.Next().Bytes)

	requireResponse(t, postJSON(node, path, "{}", "Content-Type", "text/plain"), http.StatusUnsupportedMediaType, "application/json")
	requireResponse(t, postJSON(node, path, ""), http.StatusUnprocessableEntity, "not valid JSON")
	requireResponse(t, postJSON(node, path+"?private=yes", "{}"), http.StatusUnprocessableEntity, "private must be true or false")
	requireResponse(t, postJSON(node, path, "{}", "Apikey", ""), http.StatusUnauthorized, `"message":"Unauthorized"`)
	requireResponse(t, postJSON(node, path, "{}", "Authorization", "Bearer nonsense"), http.StatusUnauthorized, "not a valid JWT")
	requireResponse(t, postJSON(node, path, `"`+strings.Repeat("x", 3_000_001)+`"`), http.StatusUnprocessableEntity, `"payload":["Payload size exceeds`)
	requireResponse(t, postJSON(node, path, strings.Repeat(" ", 8_000_001)), http.StatusRequestEntityTooLarge, "8000000 bytes")
	s.Sync()
}

func TestBodiesAsToolsReallySendThem(t *testing.T) {
	_, node := start(t)
	s := node.Dial(v2)
	s.Join("a", "", nil)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(`{"name":"Zoë"}`)
	require.NoError(t, err)
	for body, contentType := range map[string]string{
		"\ufeff{\"name\":\"Zoë\"}":              "application/json",
		"\r\n{\r\n\t\"name\": \"Zoë\"\r\n}\r\n": "Application/JSON; charset=UTF-8",
		"{\"name\":\"Zo\xeb\"}":                 "application/json;charset=ISO-8859-1",
		utf16:                                   "application/json",
	} {
		requireResponse(t, postJSON(node, "/api/broadcast/a/events/e", body, "Content-Type", contentType), http.StatusAccepted, "")
		require.Equal(t, "Zoë", s.ExpectBroadcast("e").Get("payload.name"))
	}
	for _, start := range []string{"", "\ufeff"} {
		requireResponse(t, postJSON(node, "/api/broadcast/a/events/e", start+"{\"name\":\"Zo\xeb\"}"), http.StatusUnprocessableEntity, "UTF-8")
	}
}

func TestBatchesAndPrivateTopics(t *testing.T) {
	db, node := start(t)
	grantByTable(db)
	grant(db, "ann", "a", "write broadcast")
	ann := []string{"Authorization", "Bearer " + apptest.Token(t, "ann")}
	s := joinAsService(node, "a")
	s.Join("b", apptest.SecretKey, private)
	s.Join("c", "", nil)

	requireResponse(t, postJSON(node, "/api/broadcast", `{"messages":[{"topic":"c","event":"e","payload":{}},{"event":"e","payload":{},"private":"yes"}]}`),
		http.StatusUnprocessableEntity, `"messages":[{},{"private":["must be true or false"],"topic":["can't be blank"]}]`)
	requireResponse(t, postJSON(node, "/api/broadcast", `{}`), http.StatusUnprocessableEntity, "messages")
	requireResponse(t, postJSON(node, "/api/broadcast", `{"messages":[{}`+strings.Repeat(",{}", 1000)+`]}`), http.StatusUnprocessableEntity, "at most 1000")
	requireResponse(t, postJSON(node, "/api/broadcast/b/events/e?private=true", "{}", ann...), http.StatusForbidden, `"message":"Unauthorized"`)

	requireResponse(t, postJSON(node, "/api/broadcast", `{"messages":[
		{"topic":"b","event":"denied","payload":{},"private":true},
		{"topic":"a","event":"first","payload":{},"private":true,"id":"mine"},
		{"topic":"c","event":"second","payload":{}}]}`, ann...), http.StatusAccepted, "")
	require.Equal(t, "mine", s.ExpectBroadcast("first").Get("meta.id"))
	s.ExpectBroadcast("second")
	requireResponse(t, postJSON(node, "/rest/v1/rpc/broadcast", `{"topic":"b","event":"rpc","payload":{},"private":true}`, "Apikey", apptest.SecretKey),
		http.StatusAccepted, "")
	s.ExpectBroadcast("rpc")
}

func TestPersistOverREST(t *testing.T) {
	db, node := start(t)
	grantByTable(db)
	grant(db, "ann", "a", "write broadcast")
	s := joinAsService(node, "a")
	const path = "/api/broadcast/a/events/e?private=true&"
	service := []string{"Apikey", apptest.SecretKey}
	requireResponse(t, postJSON(node, path+"persist[ttl]=0", "{}", service...), http.StatusUnprocessableEntity, "from 1 to 259200")
	requireResponse(t, postJSON(node, "/api/broadcast/a/events/e?persist=true", "{}"), http.StatusUnprocessableEntity, "can only be used on private channels")
	requireResponse(t, postJSON(node, path+"persist=true", "{}", "Apikey", apptest.Token(t, "ann")), http.StatusAccepted, "")
	require.Empty(t, s.ExpectBroadcast("e").Get("meta.id"))
	requireResponse(t, postJSON(node, path+"persist%5Bttl%5D=60", "{}", service...), http.StatusAccepted, "")
	require.Equal(t, pgtest.Value[string](db, "select id::text from realtime.messages"), s.ExpectBroadcast("e").Get("meta.id"))
	s.Sync()
}
