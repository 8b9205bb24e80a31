package server_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"pgcast/internal/apptest"
)

func TestAWatchLeavesAloneTheTopicsThatItCannotSendTo(t *testing.T) {
	db, node := start(t)
	db.Exec(`create policy everything on realtime.messages to authenticated using (true);
		create table items (id int primary key, p int); select realtime.watch('items', 'project:{p}', live => true)`)
	ann := apptest.Token(t, "ann")
	sendUpdate := func(topic string) int {
		return postJSON(node, "/realtime/v1/api/broadcast/"+topic+"/events/update?private=true", "{}", "Authorization", "Bearer "+ann).Status
	}
	watcher, bystander := node.Dial(v2), node.Dial(v2)
	resume(watcher, "project:-7", "")
	before := resume(bystander, "project:7:jobs", "").Get("response.cursor")

	db.Exec("truncate items")
	require.Contains(t, watcher.Expect("phx_error").Get("reason"), "load its rows")
	require.Equal(t, "false", resume(node.Dial(v2), "project:7:jobs", before).Get("response.gap"))
	bystander.Sync()
	require.NotContains(t, node.Output(), "missed messages")
	require.Equal(t, http.StatusUnprocessableEntity, sendUpdate("project:-7"))
	require.Equal(t, http.StatusAccepted, sendUpdate("project:7:chat"))
	require.Equal(t, http.StatusNotFound, requestRows(node, ann, "project:7:chat", "table=items").Status)

	db.Exec("alter table items alter p type text")
	require.Equal(t, http.StatusOK, requestRows(node, ann, "project:7:chat", "table=items").Status)
	require.Equal(t, "true", resume(node.Dial(v2), "project:7:jobs", before).Get("response.gap"))
	expectRejoin(t, bystander, "MessagesMissed")
}

func TestNotLiveNamesTheMistakeAndNothingOfOtherTopics(t *testing.T) {
	db, node := start(t)
	db.Exec(`create table issues (id int primary key); create table hidden (id int primary key);
		select realtime.watch('issues', 'live:{id}', live => true), realtime.watch('issues', 'plain', name => 'plain'),
			realtime.watch('issues', 'open', name => 'open', private => false, live => true), realtime.watch('hidden', 'hidden', live => true)`)
	for request, says := range map[string]string{
		"plain?private=true&table=issues":  "live => true",
		"live:1?private=true&table=isues":  "table's name",
		"live:1?private=true&table=hidden": "table's name",
		"live:x?private=true&table=issues": "template",
		"live:x?private=true&table=isues":  "template",
		"open?private=true&table=issues":   "private: false",
		"live:1?table=issues":              "private by default",
		"unknown?table=unknown":            "private by default",
	} {
		response := node.Request(http.MethodGet, "/realtime/v1/rows/"+request, "", "apikey", apptest.SecretKey)
		require.Equal(t, "NotLive", gjson.Get(response.Body, "code").Str, request)
		require.Contains(t, gjson.Get(response.Body, "error").Str, says, request)
	}
}
