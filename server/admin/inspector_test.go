package admin

import (
	"bufio"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// watch returns a function that reads the next line. A refusal of the request is its only one.
func (a api) watch(credential, body string) func() gjson.Result {
	request, err := http.NewRequest(http.MethodPost, a.URL+"/admin/api/inspector/watch", strings.NewReader(body))
	require.NoError(a.t, err)
	request.Header.Set("Apikey", credential)
	response, err := (&http.Client{Timeout: pgtest.Patience}).Do(request)
	require.NoError(a.t, err)
	a.t.Cleanup(func() { _ = response.Body.Close() })
	lines := bufio.NewReader(response.Body)
	return func() gjson.Result {
		text, err := lines.ReadString('\n')
		require.NoError(a.t, err)
		return gjson.Parse(text)
	}
}

func TestInspectorIsAClientLikeAnyOtherWithNoSharedSecret(t *testing.T) {
	db, a := start(t, "PGCAST_JWT_SECRET=")
	db.Exec(`create policy reads on realtime.messages for select to authenticated
			using (realtime.topic() = 'user:' || realtime.subject() and realtime.claims() ->> 'org' = '12345678901234567890');
		create policy writes on realtime.messages for insert to authenticated with check (realtime.subject() = 'ada')`)
	as := func(subject string) string {
		return `{"topic": "user:ada", "role": "authenticated", "claims": {"sub": "` + subject + `", "org": 12345678901234567890}`
	}
	require.Equal(t, "Unauthorized", a.watch(apptest.SecretKey, as("bob")+"}")().Get("code").Str)
	next := a.watch(apptest.SecretKey, as("ada")+"}")
	require.Equal(t, "joined", next().Get("type").Str)

	a.expect(403, "POST", "/inspector/send", as("bob")+`, "event": "denied", "payload": 1}`)
	a.expect(204, "POST", "/inspector/send", as("ada")+`, "event": "hello", "payload": [12345678901234567890]}`)
	require.JSONEq(t, `["hello", "[12345678901234567890]", "ada", false]`, next().Get("[event,payload,sender,stored]").Raw)
	db.Exec("select realtime.send_binary(convert_to(repeat('x', 70000), 'utf8'), 'large', 'user:ada')")
	require.JSONEq(t, `[70000, true, true, true]`, next().Get("[bytes,binary,truncated,stored]").Raw)

	db.Exec("drop policy reads on realtime.messages; select realtime.revoke('user:ada')")
	require.Equal(t, "ended", next().Get("type").Str)

	require.JSONEq(t, `["anon", "authenticated", "service_role"]`, a.get("/inspector/roles").Get("items").Raw)
	require.Contains(t, a.expect(422, "POST", "/inspector/watch", `{"topic": "t", "role": "postgres"}`).Get("error").Str, "not allowed")
	a.expect(422, "POST", "/inspector/watch", `{"topic": "t", "claims": []}`)
}

func TestInspectorSocketNeedsAnAdministrator(t *testing.T) {
	_, a := start(t)
	for first, answer := range map[string]string{
		`{"topic": "t"}`: "MissingAPIKey", `{"topic": "t", "key": "` + apptest.PublishableKey + `"}`: "NotAdmin", `[`: "ended",
		`{"topic": "", "key": "` + apptest.SecretKey + `"}`: "topic must have", `{"topic": "t", "key": "` + apptest.SecretKey + `"}`: "joined",
	} {
		ws, _, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(a.URL, "http")+"/admin/api/inspector/socket", nil)
		require.NoError(t, err)
		require.NoError(t, ws.SetReadDeadline(time.Now().Add(pgtest.Patience)))
		require.NoError(t, ws.WriteMessage(websocket.TextMessage, []byte(first)))
		_, reply, err := ws.ReadMessage()
		require.NoError(t, err)
		require.Contains(t, string(reply), answer)
		if answer != "joined" {
			_, _, err = ws.ReadMessage()
			require.True(t, websocket.IsCloseError(err, websocket.CloseNormalClosure), err)
		}
		require.NoError(t, ws.Close())
	}
}

func TestInspectorExplainsWithTheHeadersAndSettingsOfAJoin(t *testing.T) {
	db, a := start(t, "PGCAST_PRIVATE_ONLY=true")
	db.Exec(`create policy tenant on realtime.messages for select to anon using (current_setting('request.headers')::jsonb ->> 'x-tenant' = 'a')`)
	for tenant, code := range map[string]string{"a": "allowed", "b": "policy_false"} {
		answer := a.Request("POST", "/admin/api/inspector/explain", `{"topic": "t", "role": "anon"}`, "Apikey", apptest.SecretKey, "X-Tenant", tenant)
		require.Contains(t, gjson.Get(answer.Body, "findings.#.code").Raw, code)
	}
	report := a.expect(200, "POST", "/inspector/explain", `{"topic": "t", "private": false}`)
	requireShape(t, "Report", report)
	require.Contains(t, report.Raw, "private_only")
}

func TestInspectorShowsPresence(t *testing.T) {
	_, a := start(t)
	member := a.Dial(apptest.V2)
	member.Join("lobby", "", apptest.Object{"presence": apptest.Object{"key": "ada", "enabled": false}})
	member.Push("lobby", "presence", apptest.Object{"event": "track", "payload": apptest.Object{"here": true}})
	member.Expect("presence_diff")

	next := a.watch(apptest.SecretKey, `{"topic": "lobby", "private": false, "presence": true}`)
	require.Equal(t, "joined", next().Get("type").Str)
	require.JSONEq(t, `{"joins": {"ada": [{"here": true}]}, "leaves": {}}`, next().Get("payload").Str)
}

func TestInspectorEndsWithTheAdministratorsToken(t *testing.T) {
	_, a := start(t)
	// On a slow machine a token may expire before its join, which says nothing; then the next lasts longer.
	for seconds := int64(2); ; seconds *= 2 {
		token := apptest.Token(t, "", apptest.Object{"role": "service_role", "exp": time.Now().Unix() + seconds})
		next := a.watch(token, `{"topic": "lobby"}`)
		if first := next(); first.Get("type").Str != "joined" {
			require.Contains(t, first.Get("error").Str, "expired")
			require.Less(t, seconds, int64(16))
			continue
		}
		require.Contains(t, next().Get("error").Str, "expired")
		return
	}
}

func TestAWatchThatTheNodeClosesIsToldWhy(t *testing.T) {
	for _, over := range []*transport{overHTTP, overWebSocket} {
		require.Contains(t, string(over.closeFrames.TooSlow), `"code":"TooSlow"`)
		require.Contains(t, string(over.closeFrames.NoMemory), `"code":"ServerBusy"`)
		require.Contains(t, string(over.closeFrames.Stopping), `"code":"ServerStopping"`)
	}
}

func TestTheInspectorRepeatsNoWarningAboutTheSettings(t *testing.T) {
	keySet := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(keySet.Close)
	_, a := start(t, "PGCAST_JWKS_URL="+keySet.URL)
	require.Equal(t, 1, strings.Count(a.Output(), "set PGCAST_JWKS_AUDIENCE"))
}
