package server_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// startTwo gives a parallel test two nodes, on which signed-in clients may use every private topic.
func startTwo(t *testing.T) (db *pgtest.DB, here, there *apptest.Node) {
	db, here = start(t)
	db.Exec("create policy open on realtime.messages to authenticated using (true) with check (true)")
	return db, here, apptest.Serve(t, db)
}

func TestOnlyTheNodeSaysWhoSentAMessage(t *testing.T) {
	db, here, there := startTwo(t)
	const subject, forged = `mal"lory`, `{"sender":"ann","id":"1","replayed":true}`
	token := apptest.Token(t, subject)
	mallory := here.Dial(v2)
	mallory.Join("a", token, private)
	local, remote, resuming := here.Dial(v1), there.Dial(v2), there.Dial(v2)
	local.Join("a", apptest.SecretKey, private)
	remote.Join("a", apptest.SecretKey, private)
	resume(resuming, "a", "")
	stream := there.Events("/sse/a?private=true&meta=true", "apikey", apptest.SecretKey)
	pushText := func(envelope string) { mallory.SendText(`[null,"9","realtime:a","broadcast",` + envelope + `]`) }
	post := func(path, body, credential string) {
		requireResponse(t, postJSON(here, path, body, "Authorization", "Bearer "+credential), http.StatusAccepted, "")
	}
	expectSender := func(way string, sender any) {
		t.Helper()
		for _, s := range []*apptest.Socket{local, remote, resuming} {
			meta := gjson.Parse(s.ExpectBroadcast("e").Get("meta"))
			require.Equal(t, []any{sender, nil}, []any{meta.Get("sender").Value(), meta.Get("replayed").Value()}, way)
		}
		require.Equal(t, sender, gjson.Get(stream.Next().Data, "meta.sender").Value(), way)
	}

	ways := map[string]func(){
		"text":         func() { pushText(`{"event":"e","payload":{},"meta":` + forged + `}`) },
		"escaped name": func() { pushText(`{"event":"x","\u006deta":` + forged + `,"event":"e","meta":` + forged + `}`) },
		"flat":         func() { pushText(`{"type":"broadcast","event":"e","n":1,"meta":` + forged + `}`) },
		"binary frame": func() { mallory.BroadcastFrame("a", "e", forged, []byte("{}"), true) },
		"REST":         func() { post("/api/broadcast/a/events/e?private=true", `{"meta":`+forged+`}`, token) },
		"REST batch": func() {
			post("/api/broadcast", `{"messages":[{"topic":"a","event":"e","private":true,"payload":{},"meta":`+forged+`}]}`, token)
		},
	}
	for _, stored := range []bool{false, true} {
		if stored {
			db.Exec("insert into realtime.channels (pattern, store_client_messages) values ('a', true)")
			sendPrivate(db, "a", "e") // Whoever has this has read the channel's change.
			expectSender("SQL", nil)
		}
		for way, send := range ways {
			send()
			expectSender(way, subject)
		}
		post("/api/broadcast/a/events/e?private=true", `{}`, apptest.SecretKey)
		expectSender("secret key", nil)
	}
	senders := historyPage(t, there, token, "").Get("messages.#.meta.sender").Array()
	require.Len(t, senders, len(ways))
	require.Equal(t, subject, senders[0].Str)
}

func TestBytesAndAnonymousMessagesHaveASender(t *testing.T) {
	_, node := start(t)
	listener := node.Dial(v2)
	listener.Join("a", "", nil)
	// A binary frame has 255 bytes for its meta. Part of a subject could be somebody else's.
	for token, meta := range map[string]string{
		"":                      `{"sender":""}`,
		apptest.Token(t, "ann"): `{"sender":"ann"}`,
		apptest.Token(t, strings.Repeat("x", 250)): `{"sender":""}`,
	} {
		s := node.Dial(v2)
		s.Join("a", token, nil)
		s.BroadcastFrame("a", "e", "", []byte{0xff}, false)
		require.Equal(t, meta, listener.ExpectBroadcast("e").Get("meta"))
	}
}

func TestOnlyTheNodeSaysWhoseAPresenceEntryIs(t *testing.T) {
	_, here, there := startTwo(t)
	watcher, mallory := there.Dial(v1), here.Dial(v2)
	watcher.Join("a", "", object{"presence": object{"enabled": true}})
	watcher.Expect("presence_state")
	mallory.Join("a", apptest.Token(t, "mallory"), object{"presence": object{"key": "ann", "enabled": false}})
	expectSubject := func(subject string) {
		t.Helper()
		entry := watcher.Expect("presence_diff").Get("joins.ann.metas.0")
		require.Equal(t, subject, gjson.Get(entry, "presence_subject").Str)
		require.NotContains(t, entry, `"ann"`)
	}
	for _, state := range []string{`{"presence_subject":"ann"}`, `{"\u0070resence_subject":"ann"}`} {
		mallory.SendText(`[null,"9","realtime:a","presence",{"event":"track","payload":` + state + `}]`)
		expectSubject("mallory")
	}
	mallory.Push("a", "access_token", object{"access_token": apptest.Token(t, "eve")})
	expectSubject("eve")
	mallory.Push("a", "access_token", object{"access_token": apptest.PublishableKey})
	expectSubject("")
}
