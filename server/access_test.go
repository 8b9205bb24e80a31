package server_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

const denied = "Unauthorized: You do not have permissions to read from this Channel topic: "

var privateWithAck = object{"private": true, "broadcast": object{"ack": true}}

func TestPrivateTopicsFollowThePolicies(t *testing.T) {
	db, node := start(t)
	ann, bob := apptest.Token(t, "ann"), apptest.Token(t, "bob")
	requireRefused(t, node.Dial(v2).TryJoin("a", ann, private), denied+"a")

	grantByTable(db)
	grant(db, "ann", "a", "read broadcast", "write broadcast")
	grant(db, "bob", "a", "read broadcast")
	grant(db, "bob", "b", "write broadcast")
	writer, reader, outsider := node.Dial(v2), node.Dial(v1), node.Dial(v2)
	writer.Join("a", ann, privateWithAck)
	reader.Join("a", bob, privateWithAck)
	requireRefused(t, reader.TryJoin("b", bob, private), denied+"b")
	requireRefused(t, outsider.TryJoin("a", "", private), denied)
	outsider.Join("a", ann, nil)

	requireRefused(t, reader.Reply(reader.Broadcast("a", "denied", nil)), "unauthorized")
	require.Equal(t, "ok", writer.Reply(writer.Broadcast("a", "allowed", nil)).Get("status"))
	reader.ExpectBroadcast("allowed")
	sendPublic(db, "a", "public")
	sendPrivate(db, "a", "private")
	sendPublic(db, "a", "public again")
	reader.ExpectBroadcast("private")
	writer.ExpectBroadcast("private")
	outsider.ExpectBroadcast("public")
	outsider.ExpectBroadcast("public again")
	require.Equal(t, 3, pgtest.Value[int](db, "select count(*) from realtime.messages"), "probes leave nothing behind")
}

func TestPoliciesSeeTheTokenAndHeaders(t *testing.T) {
	db, node := start(t)
	const id = "5a6b7c8d-0000-4000-8000-000000000001"
	db.Exec(`create policy p on realtime.messages for select to authenticated using (
		auth.uid() = '` + id + `' and auth.role() = 'authenticated' and auth.email() = 'a@example.com' and auth.jwt() ->> 'org' = '7'
		and current_setting('request.headers')::jsonb = '{"x-tenant": "t"}' and realtime.topic() = topic and private)`)
	claims := object{"email": "a@example.com", "org": 7}
	s := node.Dial(v2, "X-Tenant", "t", "X-Api-Key", apptest.PublishableKey, "Cookie", "c=1")
	s.Join("a'; --", apptest.Token(t, id, claims), private)
	requireRefused(t, s.TryJoin("a", apptest.Token(t, "auth0|abc", claims), private), denied)
}

func TestTokensOfOtherShapes(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	customer := db.NewRole("customer", "")
	node := apptest.Serve(t, db, "PGCAST_JWT_SUBJECT_CLAIM=user_id,sub", "PGCAST_JWT_ROLES="+customer)
	db.Exec(`grant ` + customer + ` to pgcast_bridge; grant select on realtime.messages to ` + customer + `;
		create policy own on realtime.messages for select using (realtime.topic() = current_user || ':' || realtime.subject())`)
	s := node.Dial(v2)
	s.Join("authenticated:auth0|abc", apptest.Token(t, "auth0|abc", object{"role": nil, "aud": []string{"a", "b"}}), private)
	s.Join(customer+":42", apptest.Token(t, "", object{"sub": nil, "user_id": 42, "role": customer}), private)
	for _, role := range []string{"postgres", "none", "pgcast_bridge"} {
		requireRefused(t, s.TryJoin(role, apptest.Token(t, "x", object{"role": role}), private), "is not allowed")
	}
}

func TestTheClaimGrantsTopicsWithNoPolicy(t *testing.T) {
	_, node := start(t)
	token := apptest.Token(t, "ann", object{"pgcast": object{"read": []string{"order:42", "room:7"}, "write": []string{"room:7"}}})
	s := node.Dial(v2)
	s.Join("order:42", token, privateWithAck)
	s.Join("room:7", token, privateWithAck)
	requireRefused(t, s.TryJoin("order:4", token, private), denied)
	require.Equal(t, "ok", s.Reply(s.Broadcast("room:7", "e", nil)).Get("status"))
	requireRefused(t, s.Reply(s.Broadcast("order:42", "e", nil)), "unauthorized")
}

func TestABrokenPolicyFailsOnlyItsOwnJoin(t *testing.T) {
	db, node := start(t)
	db.Exec(`create function check_topic() returns boolean language plpgsql as $$ begin
			if realtime.topic() = 'raises' then raise exception 'a private detail'; end if;
			if realtime.topic() = 'hangs' then perform pg_sleep(60); end if;
			return true; end $$;
		create policy p on realtime.messages for select using (check_topic())`)
	token, hanging, s := apptest.Token(t, "ann"), node.Dial(v2), node.Dial(v2)
	ref := hanging.Push("hangs", "phx_join", object{"access_token": token, "config": private})
	reply := s.TryJoin("raises", token, private)
	requireRefused(t, reply, denied)
	require.NotContains(t, string(reply.Raw), "a private detail")
	node.AwaitOutput("a private detail")
	s.Join("works", token, private)
	requireRefused(t, hanging.Reply(ref), "ServerBusy")
}

func TestATokenThatExpiresEndsDeliveryUnlessRefreshed(t *testing.T) {
	db, node := start(t, "PGCAST_TOKEN_GRACE=1s")
	grantByTable(db)
	grant(db, "ann", "a", "read broadcast")
	lapsing, refreshing := node.Dial(v2), node.Dial(v2)
	brief := briefToken(t, node, "ann")
	lapsing.Join("a", brief, private)
	lapsing.Join("public", brief, nil)
	refreshing.Join("a", brief, private)
	refreshing.Push("a", "access_token", object{"access_token": nil})
	refreshing.Push("a", "access_token", object{"access_token": apptest.Token(t, "ann")})

	expectClosed(t, lapsing, "Token has expired")
	expectClosed(t, lapsing, "Token has expired")
	sendPrivate(db, "a", "later")
	refreshing.ExpectBroadcast("later")
	lapsing.Sync()
	requireRefused(t, lapsing.TryJoin("a", brief, private), "InvalidJWTToken: Token has expired")
}

func TestANewTokenIsCheckedAnew(t *testing.T) {
	db, node := start(t)
	grantByTable(db)
	grant(db, "ann", "a", "read broadcast", "write broadcast")
	grant(db, "bob", "a", "read broadcast")
	s := node.Dial(v2)
	for token, want := range map[string]string{
		apptest.Token(t, "eve"): "permissions", "not.a.token": "not a valid JWT", apptest.PublishableKey: "permissions",
	} {
		s.Join("a", apptest.Token(t, "ann"), privateWithAck)
		require.Equal(t, "ok", s.Reply(s.Broadcast("a", "e", nil)).Get("status"))
		s.Push("a", "access_token", object{"access_token": apptest.Token(t, "bob")})
		requireRefused(t, s.Reply(s.Broadcast("a", "e", nil)), "unauthorized")
		s.Push("a", "access_token", object{"access_token": token})
		expectClosed(t, s, want)
	}
}

func TestRevokeStopsWhatWasSentAfterItInTheSameTransaction(t *testing.T) {
	db, node := start(t)
	other := apptest.Serve(t, db)
	grantByTable(db)
	sockets := map[string]*apptest.Socket{"ann": node.Dial(v2), "bob": other.Dial(v2), "cyd": node.Dial(v2)}
	for subject, s := range sockets {
		grant(db, subject, "a", "read broadcast")
		s.Join("a", apptest.Token(t, subject), private)
	}
	db.Exec(`select realtime.send('{}', 'before', 'a'); delete from grants where subject = 'bob';
		select realtime.revoke('a', 'bob'), realtime.revoke('a', 'ann'), realtime.send('{}', 'after', 'a')`)
	for _, s := range sockets {
		s.ExpectBroadcast("before")
	}
	expectClosed(t, sockets["bob"], "permissions")
	sockets["ann"].ExpectBroadcast("after")
	sockets["cyd"].ExpectBroadcast("after")

	db.Exec("delete from grants where subject = 'ann'; select realtime.revoke(null, null), realtime.send('{}', 'last', 'a')")
	expectClosed(t, sockets["ann"], "permissions")
	sockets["cyd"].ExpectBroadcast("last")
	sockets["bob"].Sync()
}

func TestRightsAreCheckedAgainPeriodically(t *testing.T) {
	db, node := start(t, "PGCAST_RECHECK_INTERVAL=200ms")
	grantByTable(db)
	grant(db, "ann", "a", "read broadcast")
	s := node.Dial(v2)
	s.Join("a", apptest.Token(t, "ann"), private)
	db.Exec("delete from grants")
	expectClosed(t, s, "permissions")
}

func TestAStormOfJoinsOnASlowPolicyAllGetIn(t *testing.T) {
	db, node := start(t, "PGCAST_MAX_CONNECTIONS=13") // That leaves eight for policies.
	// The policy waits for the test's lock, and goes on waiting after the statement's timeout.
	db.Exec(`create sequence verdicts; grant usage on sequence verdicts to public;
		create function slowly() returns boolean language plpgsql as $$ begin
			begin perform pg_advisory_xact_lock_shared(7);
			exception when query_canceled then perform pg_advisory_xact_lock_shared(7); end;
			perform pg_sleep(0.02);
			return nextval('public.verdicts') > 0; end $$;
		create policy slow on realtime.messages for select using (slowly())`)
	live := node.Dial(v2)
	live.Join("live", "", nil)
	const clients = 2000
	crowd := map[*apptest.Socket]object{}
	for n := range clients {
		crowd[node.Dial(v2)] = object{"access_token": apptest.Token(t, strconv.Itoa(n)), "config": private}
	}
	release := db.Begin("select pg_advisory_xact_lock(7)")
	for s, join := range crowd {
		s.Push("a", "phx_join", join)
	}

	const held = `array(select virtualtransaction from pg_locks join pg_database d on d.oid = database
		where datname = current_database() and locktype = 'advisory' and not granted order by 1)`
	var probes []string
	pgtest.Until(t, "every connection for probes is taken", func() bool {
		probes = pgtest.Value[[]string](db, "select "+held)
		return len(probes) == 8
	})
	sendPublic(db, "live", "during the storm")
	live.ExpectBroadcast("during the storm")
	db.Await("select "+held+" = $1", probes) // No probe had to make way for it.
	release()

	// On a slow machine some are told to try again, as clients then do.
	for round := 0; len(crowd) > 0; round++ {
		require.Less(t, round, 20, "%d clients are still out", len(crowd))
		for s, join := range crowd {
			if reply := s.Expect("phx_reply"); reply.Get("status") == "ok" {
				delete(crowd, s)
			} else {
				requireRefused(t, reply, "ServerBusy")
				s.Push("a", "phx_join", join)
			}
		}
	}
	require.GreaterOrEqual(t, pgtest.Value[int](db, "select last_value from verdicts"), clients, "each join met the policy")
}

func TestPrivateOnly(t *testing.T) {
	_, node := start(t, "PGCAST_PRIVATE_ONLY=true")
	s := node.Dial(v2)
	requireRefused(t, s.TryJoin("a", "", nil), "PrivateOnly: This project only allows private channels")
	s.Join("a", apptest.SecretKey, private)
	require.Contains(t, postJSON(node, "/api/broadcast/a/events/e", "{}").Body, "only allows private")
	require.Contains(t, node.Request("GET", "/sse/a?apikey="+apptest.SecretKey, "").Body, "only allows private")
}
