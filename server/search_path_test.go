package server_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// planted shadows the built-in names that a node's statements could use. Each notes that it ran, in a way that no rollback undoes.
const planted = `create schema planted; create sequence planted.calls;
	create function planted.ran() returns boolean language sql security definer return pg_catalog.nextval('planted.calls') > 0;
	create function planted.current_setting(name text) returns text language sql return case when planted.ran() then pg_catalog.current_setting(name) end;
	create function planted.pg_notify(channel text, payload text) returns void language sql begin atomic select pg_catalog.pg_notify(channel, payload) where planted.ran(); end;
	create function planted.pg_backend_pid() returns integer language sql return case when planted.ran() then pg_catalog.pg_backend_pid() end;
	create function planted.equal(a text, b text) returns boolean language sql return planted.ran() and a = b;
	create operator planted.= (function = planted.equal, leftarg = text, rightarg = text);
	create domain planted.text as text check (planted.ran());
	create domain planted.float8 as float8 check (planted.ran());
	create domain planted.int8multirange as int8multirange check (planted.ran());
	grant usage on schema planted to public;`

func TestNothingOnTheLoginsSearchPathRunsAsTheNode(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	login := db.NewRole("node", "in role pgcast_bridge")
	db.Exec(notesTable + planted + "alter role " + login + " set search_path = planted, public, pg_catalog;" +
		"insert into realtime.channels (pattern, access) values ('room', 'publish')")
	apptest.Serve(t, db.As(login))
	node := apptest.Serve(t, db.As(login), "PGCAST_METRICS_ADDR=127.0.0.1:0")
	db.Exec("select realtime.add_webhook('room', $1)", node.URL)

	token := apptest.Token(t, "ann")
	member, changes := node.Dial(v2), follow(t, node, "", notes)
	member.Join("room", token, object{"private": true, "broadcast": object{"self": true}})
	member.Broadcast("room", "stored", object{})
	member.ExpectBroadcast("stored")
	sendPrivate(db, "room", "sent")
	member.ExpectBroadcast("sent")
	replaying := node.Dial(v2)
	replaying.Join("room", token, object{"private": true, "broadcast": object{"replay": object{"since": 0}}})
	replaying.ExpectBroadcast("stored")
	db.Exec("insert into notes values (1)")
	expectIDs(t, changes, 1)
	db.Await("select exists (select from realtime.webhook_log)")

	require.Equal(t, http.StatusOK, node.Request(http.MethodGet, "/admin/api/status", "", "Authorization", "Bearer "+apptest.SecretKey).Status)
	metrics := *node
	metrics.URL = "http://" + node.AwaitOutput(`"msg":"serving metrics","addr":"([^"]+)"`)
	require.Contains(t, metrics.Request(http.MethodGet, "/metrics", "").Body, "pgcast_status_up 1")
	require.False(t, pgtest.Value[bool](db, "select is_called from planted.calls"))
}
