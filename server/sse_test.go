package server_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
)

const publicEvents = "/realtime/v1/sse/a%2Fb?apikey=" + apptest.PublishableKey

func TestEventStreamsResume(t *testing.T) {
	db, node := start(t)
	first := node.Events(publicEvents)
	first.Block()
	db.Exec(`select realtime.send('[1]', 'one', 'a/b', false), realtime.send_binary('hi', 'two', 'a/b', false)`)
	opening := first.LastID
	require.Equal(t, apptest.Event{Name: "one", Data: "[1]"}, first.Next())

	require.Equal(t, apptest.Event{Name: "two", Data: `{"_binary":"aGk="}`}, node.Events(publicEvents, "Last-Event-ID", first.LastID).Next())
	require.Equal(t, "one", node.Events(publicEvents+"&after="+opening).Next().Name)
	db.Exec("delete from realtime.messages")
	first.Next()
	require.Contains(t, first.Next().Data, "MessagesMissed")
	first.ExpectEnd()
	require.Equal(t, "pgcast:gap", node.Events(publicEvents, "Last-Event-ID", first.LastID).Next().Name)
	requireResponse(t, node.Request(http.MethodGet, publicEvents, "", "Last-Event-ID", "7"), http.StatusBadRequest, "InvalidCursor")
}

func TestAQuietEventStreamHasItsCursorsInEventsWithData(t *testing.T) {
	db, node := start(t, "PGCAST_RECHECK_INTERVAL=200ms")
	events := node.Events(publicEvents)
	var cursors []string
	for range 2 { // The first opens the stream, and the second renews it.
		require.Equal(t, apptest.Event{Name: "pgcast:cursor", Data: "{}"}, events.Block())
		cursors = append(cursors, events.LastID)
	}
	sendPublic(db, "a/b", "missed")
	for _, cursor := range cursors {
		require.Equal(t, "missed", node.Events(publicEvents, "Last-Event-ID", cursor).Next().Name)
	}
}

func TestNoNameOrPayloadBreaksOutOfItsEvent(t *testing.T) {
	_, node := start(t)
	events := node.Events(publicEvents)
	events.Block()
	id := events.LastID
	postJSON(node, "/api/broadcast/a%2Fb/events/e%0D%0Aid:%20x", "{\r\n\r\n\"a\":\n1}")
	postJSON(node, "/api/broadcast/a%2Fb/events/pgcast:gap", "{}")
	event := events.Next()
	require.Equal(t, "e%0D%0Aid: x", event.Name)
	require.JSONEq(t, `{"a":1}`, event.Data)
	require.Equal(t, "pgcast%3Agap", events.Next().Name)
	require.Equal(t, id, events.LastID)
}

func TestPrivateEventStreams(t *testing.T) {
	db, node := start(t)
	grantByTable(db)
	grant(db, "ann", "a", "read broadcast")
	const path = "/sse/a?private=true&apikey="
	requireResponse(t, node.Request(http.MethodGet, path, ""), http.StatusUnauthorized, "API key is missing")
	requireResponse(t, node.Request(http.MethodGet, path+apptest.PublishableKey, ""), http.StatusForbidden, "permissions")

	events := node.Events(path + briefToken(t, node, "ann"))
	sendPublic(db, "a", "public")
	sendPrivate(db, "a", "private")
	require.Equal(t, "private", events.Next().Name)
	require.Contains(t, events.Next().Data, "Token has expired")
	events.ExpectEnd()
}
