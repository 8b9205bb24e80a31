package server_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// withoutRoles installs as a database's owner who may not create roles, on a server that has none of pgcast's.
func withoutRoles(t *testing.T) (admin, db *pgtest.DB) {
	t.Helper()
	t.Parallel()
	admin = pgtest.Cluster(t, nil)
	owner := admin.NewRole("owner", "")
	admin.Exec("alter database postgres owner to " + owner)
	return admin, admin.As(owner).Install()
}

func TestPrivateTopicsWorkWhereNoRoleCanBeMade(t *testing.T) {
	_, db := withoutRoles(t)
	db.Exec(`create table members (subject text, since timestamptz); grant select on members to pg_database_owner;
		create policy members on realtime.messages using (
			realtime.topic() = 'a' and auth.role() = 'authenticated'
			and inserted_at >= (select since from members where subject = realtime.subject()));
		create policy raises on realtime.messages for select using (case when topic = 'raises' then topic::int > 0 end);
		insert into realtime.channels (pattern, access, enabled) values ('news', 'subscribe', true), ('closed', 'publish', false);
		create table issues (id int primary key); insert into issues values (1); select realtime.watch('issues', 'a', live => true)`)
	sendPrivate(db, "a", "before")
	db.Exec("insert into members values ('ann', now())")
	sendPrivate(db, "a", "after")
	node := apptest.Serve(t, db)
	ann, secret := apptest.Token(t, "ann"), apptest.SecretKey
	bob := apptest.Token(t, "bob", object{"pgcast": object{"read": []string{"claimed", "closed"}, "write": []string{"claimed"}}})

	for _, c := range []struct {
		topic, token string
		read, write  bool
	}{
		{"any", secret, true, true}, {"raises", secret, true, true}, {"closed", secret, true, true}, {"any", ann, false, false},
		{"a", ann, true, true}, {"a", bob, false, false}, {"a", apptest.PublishableKey, false, false},
		{"claimed", bob, true, true}, {"claimed", ann, false, false}, {"closed", bob, false, false},
		{"news", ann, true, false}, {"news", apptest.PublishableKey, false, false},
	} {
		s := node.Dial(v2)
		reply := s.TryJoin(c.topic, c.token, object{"private": true, "broadcast": object{"ack": true}})
		if !c.read {
			requireRefused(t, reply, "You do not have permissions to read")
			continue
		}
		require.Equal(t, "ok", reply.Get("status"), "%s: %s", c.topic, reply.Raw)
		require.Equal(t, c.write, s.Reply(s.Broadcast(c.topic, "e", object{})).Get("status") == "ok", c.topic)
	}

	s := node.Dial(v2)
	s.Join("a", ann, replaying(object{"since": 0}))
	s.ExpectBroadcast("after")
	db.Exec("insert into issues values (2)")
	s.ExpectBroadcast("INSERT")
	events, _ := wholeHistory(t, node, ann, "", 10)
	require.Equal(t, []string{"after", "INSERT"}, events)
	events, _ = wholeHistory(t, node, secret, "", 10)
	require.Equal(t, []string{"before", "after", "INSERT"}, events)
	cursor := pgtest.Value[string](db, "select realtime.cursor('a')")
	sendPrivate(db, "a", "resumed")
	resumed := node.Dial(v2)
	resumed.Join("a", ann, resumeAfter(cursor))
	resumed.ExpectBroadcast("resumed")
	require.Contains(t, requestRows(node, ann, "a", "table=issues").Body, `{"id":2}`)
	require.Equal(t, http.StatusForbidden, requestRows(node, bob, "a", "table=issues").Status)

	for _, path := range []string{"status", "settings", "channels", "messages", "tables", "webhooks"} {
		response := node.Request(http.MethodGet, "/admin/api/"+path, "", "Authorization", "Bearer "+secret)
		require.Equal(t, http.StatusOK, response.Status, response.Body)
	}
	changes := node.Dial(v2)
	changes.Join("db", ann, changesOf(object{"event": "*", "schema": "*"}))
	require.Contains(t, changes.Expect("system").Get("message"), "the database has no role authenticated")

	diagnose := func(args ...string) string {
		result := apptest.Run(t, append([]string{"DATABASE_URL=" + db.URL, "PGCAST_JWT_SECRET=" + apptest.JWTSecret, "PGCAST_SECRET_KEY=" + secret}, args...)...)
		return result.Stdout + result.Stderr
	}
	require.Contains(t, diagnose("explain", "--token", ann, "a"), `by policy "members"`)
	require.Contains(t, diagnose("explain", "--token", bob, "--write", "other"), `Policy "members" is false`)
	db.Exec("drop policy members on realtime.messages")
	_, fix, _ := strings.Cut(diagnose("explain", "--token", bob, "--write", "other"), "As the owner: ")
	fix, _, _ = strings.Cut(fix, ";")
	db.Exec(fix)
	require.Contains(t, diagnose("explain", "--token", bob, "--write", "other"), "Role authenticated may write")
	doctor := diagnose("doctor", "--addr", node.URL)
	require.Contains(t, doctor, "policies are tried as pg_database_owner")
	require.NotContains(t, doctor, "get no private topic")
}

func TestTheStandInOpensNothingToOthersOrOnceTheRolesExist(t *testing.T) {
	admin, db := withoutRoles(t)
	owner := pgtest.Value[string](db, "select current_user::text")
	db.Exec("create policy stand_in on realtime.messages for select to pg_database_owner using (true)")
	sendPrivate(db, "a", "e")
	node := apptest.Serve(t, db)
	node.Dial(v2).Join("a", "", private)

	heir := admin.NewRole("heir", "")
	admin.Exec("alter database postgres owner to " + heir)
	for _, role := range []string{"none", "pg_database_owner"} {
		conn := admin.As(heir).Conn()
		_, err := conn.Exec(t.Context(), "set request.jwt.claim.role = 'service_role'; set role "+role)
		require.NoError(t, err)
		var readable int
		require.NoError(t, conn.QueryRow(t.Context(), "select count(*) from realtime.messages").Scan(&readable))
		require.Zero(t, readable)
		_, err = conn.Exec(t.Context(), "select realtime.send('{}', 'e', 'a')")
		require.ErrorContains(t, err, "row-level security")
	}
	requireRefused(t, node.Dial(v2).TryJoin("b", apptest.SecretKey, private), `the database has no role \"service_role\"`)

	admin.Exec("alter database postgres owner to " + owner + "; create role anon; create role service_role")
	node.Dial(v2).Join("c", apptest.SecretKey, private) // New roles have no rights until the next install.
	admin.Exec("create policy names_it on realtime.messages as restrictive to anon using (false)")
	requireRefused(t, node.Dial(v2).TryJoin("c", "", private), `the node's login may not become role \"anon\"`)
	node.Dial(v2).Join("c", apptest.SecretKey, private)

	admin.Install()
	requireRefused(t, node.Dial(v2).TryJoin("d", "", private), "You do not have permissions to read")
	node.Dial(v2).Join("d", apptest.SecretKey, private)
	require.False(t, pgtest.Value[bool](db, "select has_table_privilege('pg_database_owner', 'realtime.messages', 'select')"))
	require.Zero(t, pgtest.Value[int](db, "select count(*) from pg_policy where polname ~ 'pgcast_stand_in'"))
}
