package server_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestEverythingWorksInOtherEncodings(t *testing.T) {
	inOtherEncodings(t, func(db *pgtest.DB) string { return db.URL })
}

// inOtherEncodings uses each feature through the URL that route gives.
func inOtherEncodings(t *testing.T, route func(*pgtest.DB) string) {
	t.Parallel()
	// What a client gets for the byte 0x81, which WIN1252 leaves undefined and which is not UTF-8.
	for encoding, oddByte := range map[string]string{"LATIN1": "\u0081", "WIN1252": "\u0081", "SQL_ASCII": "\ufffd"} {
		t.Run(encoding, func(t *testing.T) {
			db := pgtest.EmptyIn(t, encoding)
			database := "DATABASE_URL=" + route(db)
			migrated := apptest.Run(t, database, "migrate")
			require.Zero(t, migrated.Code, migrated.Stderr)
			db.Exec(notesTable + `create policy own on realtime.messages to authenticated using (realtime.topic() = 'café:' || realtime.subject());
				insert into realtime.channels (pattern, access) values ('chat:%', 'publish');
				create function odd() returns text language sql return convert_from('\x81', getdatabaseencoding())`)
			node := apptest.Serve(t, db, database, "PGCAST_WEBHOOK_ALLOW=127.0.0.1")

			checkNamesStayApart(t, db, node)
			checkClientsTextIsKept(t, node)
			checkAnOddByteStopsNothing(t, db, node, oddByte)

			doctor := apptest.Run(t, database, "PGCAST_SECRET_KEY="+apptest.SecretKey, "doctor", "--addr", node.Addr)
			require.Zero(t, doctor.Code, doctor.Stdout+doctor.Stderr)
			explained := apptest.Run(t, database, "PGCAST_JWT_SECRET="+apptest.JWTSecret, "explain", "café:张", "--token", apptest.Token(t, "张"))
			require.Zero(t, explained.Code, explained.Stdout+explained.Stderr)
		})
	}
}

func checkNamesStayApart(t *testing.T, db *pgtest.DB, node *apptest.Node) {
	jose := node.Dial(v2, "X-Name", "张三")
	jose.Join("café:josé", apptest.Token(t, "josé", object{"name": "张三\u2028😀"}), private)
	sendPrivate(db, "café:josé", "crème")
	jose.ExpectBroadcast("crème")

	subjects := []string{"张", "李", "?", "\x7fu5f20;", `\u5f20`}
	for i, subject := range subjects {
		s, token := node.Dial(v2), apptest.Token(t, subject)
		s.Join("café:"+subject, token, private)
		for _, other := range subjects[i+1:] {
			requireRefused(t, s.TryJoin("café:"+other, token, private), "Unauthorized")
		}
	}
}

func checkClientsTextIsKept(t *testing.T, node *apptest.Node) {
	token := apptest.Token(t, "张")
	listener, sender := node.Dial(v2), node.Dial(v2)
	listener.Join("chat:张", token, private)
	listener.Join("chat:李", token, private)
	sender.Join("chat:李", token, private)
	sender.Broadcast("chat:李", "说", json.RawMessage(`{"text":"é€😀 \u00e9\u5f20\ud83d\ude00"}`))
	frame := listener.ExpectBroadcast("说")
	require.Equal(t, []string{"realtime:chat:李", "é€😀 é张😀"}, []string{frame.Topic, frame.Get("payload.text")})

	sent := node.Request(http.MethodPost, "/realtime/v1/api/broadcast/"+url.PathEscape("chat:张")+"/events/rest?private=true",
		`{"text":"\u5f20三"}`, "Apikey", apptest.SecretKey, "Content-Type", "application/json")
	require.Equal(t, http.StatusAccepted, sent.Status, sent.Body)
	require.Equal(t, "张三", listener.ExpectBroadcast("rest").Get("payload.text"))

	replaying := node.Dial(v2)
	replaying.Join("chat:李", token, object{"private": true, "broadcast": object{"replay": object{"since": 0}}})
	require.Equal(t, "é€😀 é张😀", replaying.ExpectBroadcast("说").Get("payload.text"))
}

func checkAnOddByteStopsNothing(t *testing.T, db *pgtest.DB, node *apptest.Node, oddByte string) {
	bodies := make(chan string, 10)
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- gjson.GetBytes(body, "text").Str
	}))
	defer endpoint.Close()
	db.Exec("select realtime.add_webhook('odd%', $1)", endpoint.URL)
	messages, changes := joinAsService(node, "odd"), follow(t, node, "", notes)

	long := strings.Repeat("é", 5000)
	db.Exec(`select realtime.send('{"text": "topic"}', odd(), 'odd' || odd())`)
	db.Exec(`select realtime.send(jsonb_build_object('text', text), 'e', 'odd') from unnest(array[odd(), $1 || odd(), 'é']) text`, long)
	db.Exec("insert into notes values (1, null, odd()), (2, null, 'é')")
	texts := []string{oddByte, long + oddByte, "é"}
	for _, text := range texts {
		require.Equal(t, text, messages.ExpectBroadcast("e").Get("payload.text"))
	}
	require.Equal(t, oddByte, changes.Expect("postgres_changes").Get("data.record.body"))
	require.Equal(t, "é", changes.Expect("postgres_changes").Get("data.record.body"))
	db.Await("select delivered_total = 4 from realtime.webhook_stats")
	require.ElementsMatch(t, append(texts, "topic"), []string{<-bodies, <-bodies, <-bodies, <-bodies})

	db.Exec("select realtime.watch('notes', 'notes', live => true)")
	for _, path := range []string{
		"/admin/api/messages", "/admin/api/topics", "/admin/api/status", "/admin/api/webhooks",
		"/realtime/v1/history/odd?private=true", "/realtime/v1/rows/notes?private=true&table=notes",
	} {
		listed := node.Request(http.MethodGet, path, "", "Authorization", "Bearer "+apptest.SecretKey)
		require.Equal(t, http.StatusOK, listed.Status, "%s: %s", path, listed.Body)
		require.True(t, json.Valid([]byte(listed.Body)) && utf8.ValidString(listed.Body), path)
	}
}
