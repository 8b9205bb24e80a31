package server_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestClientsCannotSendTheEventsOfAWatch(t *testing.T) {
	db, node := start(t)
	db.Exec("create policy open on realtime.messages to authenticated using (true) with check (true)")
	token := apptest.Token(t, "mallory")
	mallory, listener := node.Dial(v2), node.Dial(v2)
	mallory.Join("room:1", token, privateWithAck)
	refusal := func(ref string) string { return mallory.Reply(ref).Get("response.error") }
	require.Empty(t, refusal(mallory.Broadcast("room:1", "UPDATE", object{})))

	db.Exec(`create table posts (id int primary key, room text); select realtime.watch('posts', 'room:{room}');
		select realtime.watch('posts', 'open:{id}', private => false, name => 'open')`)
	pgtest.Until(t, "a join from before the watch is held to it", func() bool {
		return refusal(mallory.Broadcast("room:1", "UPDATE", object{})) == "ReservedEvent"
	})
	listener.Join("room:1", token, private)

	// Supabase's clients match events whatever their case.
	for _, event := range []string{"INSERT", "UPDATE", "DELETE", "update", "Delete", "İnsert", "ınsert"} {
		require.Equal(t, "ReservedEvent", refusal(mallory.Broadcast("room:1", event, object{})), event)
	}
	require.Equal(t, "ReservedEvent", refusal(mallory.BroadcastFrame("room:1", "UPDATE", `{"persist":true}`, []byte("{}"), true)))
	const message = `{"topic":"room:1","event":"UPDATE","private":true,"payload":{}}`
	for path, body := range map[string]string{
		"/api/broadcast/room:1/events/UPDATE?private=true": "{}", "/api/broadcast/open:1/events/UPDATE": "{}",
		"/api/broadcast": `{"messages":[` + message + `]}`, "/rest/v1/rpc/broadcast": message,
	} {
		requireResponse(t, postJSON(node, path, body, "Authorization", "Bearer "+token), http.StatusUnprocessableEntity, "only the database")
	}

	// Parsers differ on which of two members of one name counts, so subscribers get only the one that was checked.
	mallory.SendText(`[null,"9","realtime:room:1","broadcast",{"event":"UPDATE","event":"typing"}]`)
	require.Empty(t, refusal("9"))
	require.NotContains(t, string(listener.ExpectBroadcast("typing").Raw), "UPDATE")

	for path, credential := range map[string]string{
		"lobby/events/UPDATE?private=true": token, "room:1/events/UPDATE": token, "room:1/events/UPDATE?private=true": apptest.SecretKey,
	} {
		requireResponse(t, postJSON(node, "/api/broadcast/"+path, "{}", "Authorization", "Bearer "+credential), http.StatusAccepted, "")
	}
	require.Empty(t, listener.ExpectBroadcast("UPDATE").Get("meta.sender"))
}
