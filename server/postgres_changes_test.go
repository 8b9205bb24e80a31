package server_test

import (
	"maps"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

const (
	notesTable = `create table notes (id int primary key, owner text, body text);
		grant select on notes to anon, authenticated; alter publication supabase_realtime add table notes;`
	ownNotes = `alter table notes enable row level security, replica identity full;
		create policy own on notes for select to authenticated using (owner = (select realtime.subject()));`
)

var notes = object{"table": "notes"}

func changesOf(entries ...object) object { return object{"postgres_changes": entries} }

func follow(t *testing.T, node *apptest.Node, token string, entries ...object) *apptest.Socket {
	t.Helper()
	s := node.Dial(v2)
	s.Join("db", token, changesOf(entries...))
	expectSubscribed(t, s)
	return s
}

func expectSubscribed(t *testing.T, s *apptest.Socket) {
	t.Helper()
	require.Equal(t, "Subscribed to PostgreSQL", s.Expect("system").Get("message"))
}

// expectChanges requires the next changes, each as "type old_record record".
func expectChanges(t *testing.T, s *apptest.Socket, want ...string) {
	t.Helper()
	for _, change := range want {
		frame := s.Expect("postgres_changes")
		require.Equal(t, change, frame.Get("data.type")+" "+frame.Get("data.old_record")+frame.Get("data.record"))
	}
}

func expectIDs(t *testing.T, s *apptest.Socket, ids ...int) {
	t.Helper()
	for _, id := range ids {
		require.Equal(t, strconv.Itoa(id), s.Expect("postgres_changes").Get("data.record.id"))
	}
}

func TestChangesHaveTheProtocolsShape(t *testing.T) {
	db, node := start(t)
	db.Exec(`create table things (id bigint primary key, tags text[], bytes bytea, at timestamptz, doc jsonb);
		insert into things values (1); grant select on things to anon; alter publication supabase_realtime add table things`)
	for _, version := range []string{v1, v2} {
		s := node.Dial(version)
		reply := s.Join("db", "", changesOf(object{"event": "*", "schema": "public", "table": "things"}, object{"event": "delete", "schema": "*"}))
		all, deletes := reply.Get("response.postgres_changes.0.id"), reply.Get("response.postgres_changes.1.id")
		require.JSONEq(t, `[{"event":"*","schema":"public","table":"things","id":`+all+`},{"event":"delete","schema":"*","id":`+deletes+`}]`,
			reply.Get("response.postgres_changes"))
		require.JSONEq(t, `{"extension":"postgres_changes","status":"ok","message":"Subscribed to PostgreSQL","channel":"db"}`, s.Expect("system").Payload.Raw)

		const now = "select date_trunc('milliseconds', clock_timestamp())"
		before := pgtest.Value[time.Time](db, now)
		db.Exec(`set local timezone = 'Asia/Tokyo'; insert into things values (2, '{a}', '\x01ff', '2026-01-02 03:04:05Z', '{"k": 1}');
			update things set id = 3, tags = null, bytes = null, at = null, doc = null where id = 2; delete from things where id = 3`)
		frame := s.Expect("postgres_changes")
		at, err := time.Parse("2006-01-02T15:04:05.000Z", frame.Get("data.commit_timestamp"))
		require.NoError(t, err)
		require.WithinRange(t, at, before, pgtest.Value[time.Time](db, now))
		require.JSONEq(t, `{"ids":[`+all+`],"data":{"schema":"public","table":"things","type":"INSERT","errors":null,
			"commit_timestamp":"`+frame.Get("data.commit_timestamp")+`",
			"columns":[{"name":"id","type":"int8"},{"name":"tags","type":"_text"},{"name":"bytes","type":"bytea"},{"name":"at","type":"timestamptz"},{"name":"doc","type":"jsonb"}],
			"record":{"id":2,"tags":["a"],"bytes":"01ff","at":"2026-01-02T03:04:05+00:00","doc":{"k":1}}}}`, frame.Payload.Raw)
		expectChanges(t, s, `UPDATE {"id":2}{"id":3,"tags":null,"bytes":null,"at":null,"doc":null}`)
		frame = s.Expect("postgres_changes")
		require.ElementsMatch(t, []string{all, deletes}, []string{frame.Get("ids.0"), frame.Get("ids.1")})
		require.Equal(t, `{"id":3}`, frame.Get("data.old_record")+frame.Get("data.record"))
	}

	first := node.Dial(v1)
	first.Reply(first.Push("public:things:id=eq.5", "phx_join", object{}))
	db.Exec("insert into things values (4), (5)")
	require.Equal(t, "5", first.Expect("INSERT").Get("record.id"))
}

func TestFiltersCompareAsTheColumnsTypeDoes(t *testing.T) {
	db, node := start(t)
	db.Exec(`create domain positive as int not null check (value > 0); create type mood as enum ('sad', 'glad');
		create table items (id int primary key, name text, price numeric(6, 2), ok bool, tag uuid, mood mood, rank positive default 1);
		grant select on items to anon; select realtime.enable_changes('items')`)
	const tag = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"
	filters := map[string][]int{
		"id=eq.010": {10}, "id=neq.10": {2, 3}, "id=lt.3": {2}, "id=lte.3": {2, 3}, "id=gt.3": {10}, "id=gte.3": {3, 10},
		"id=in.(2, 10,2)": {2, 10}, "id=not.in.(2,10)": {3}, "price=eq.1.5": {2}, "price=not.eq.1.5": {3}, "tag=eq." + tag: {3},
		"name=like.A%": {2}, "name=ilike.a%": {2, 3}, "name=match.^a": {3}, "name=imatch.^A.*E$": {2, 3}, `name=eq."a,'\"e"`: {3}, "name=eq.": nil,
		"ok=is.null": {10}, "ok=is.true": {2}, "ok=not.is.false": {2, 10}, "ok=is.unknown": {10}, "ok=eq.f": {3},
		"price=isdistinct.1.5": {3, 10}, "price=isdistinct.null": {2, 3}, "mood=eq.glad": {3}, "mood=lt.glad": {2},
		"rank=eq.1,id=gt.2,name=not.is.null": {3}, " name=eq.Apple ": {2}, "name=neq.Acme (UK, Ltd)": {2, 3},
		"id=in.()": nil, "price=in.()": nil, "price=not.in.()": {2, 3, 10}, "id=in.(3,null)": {3}, "price=in.(20,null)": {3}, "id=not.in.(3,null)": nil,
	}
	sockets := map[string]*apptest.Socket{}
	for filter := range filters {
		sockets[filter] = follow(t, node, "", object{"event": "INSERT", "table": "items", "filter": filter}, object{"event": "DELETE", "table": "items", "filter": "name=eq.Apple"})
	}
	db.Exec(`insert into items values (2, 'Apple', 1.5, true, null, 'sad'), (3, 'a,''"e', 20, false, '` + tag + `', 'glad'), (10, null, null, null, null, null);
		delete from items`)
	for filter, ids := range filters {
		t.Log(filter)
		expectIDs(t, sockets[filter], ids...)
		expectChanges(t, sockets[filter], `DELETE {"id":2}`)
	}
}

func TestABadEntryIsToldItsCause(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + `create table unlisted (); create table closed (id int, secret text); create table guarded (id int);
		alter publication supabase_realtime add table closed, guarded; grant select (id) on closed to authenticated; grant select on guarded to anon;
		alter table guarded enable row level security; create policy p on guarded using (id in (select id from closed))`)
	s := node.Dial(v2)
	for want, entry := range map[string]object{
		"Error parsing `filter` params: the operator": {"table": "notes", "filter": "id=same.1"},
		"public.nowhere does not exist":               {"table": "nowhere"},
		"not in the publication":                      {"table": "unlisted"},
		"may not select from public.closed":           {"table": "closed"},
		"permission denied for table closed":          {"table": "guarded"},
		`no column "nope"`:                            {"table": "notes", "select": []string{"nope"}},
		"invalid input syntax for type integer":       {"table": "notes", "filter": "id=eq.one"},
		"operator does not exist":                     {"table": "notes", "filter": "id=like.1"},
		"invalid regular expression":                  {"table": "notes", "filter": "body=match.("},
		"needs one schema and one table":              {"select": []string{"id"}},
		"has the filter's columns":                    {"filter": "nope=eq.1"},
		"no NUL":                                      {"table": "a\x00"},
	} {
		s.Join("db", "", changesOf(notes, entry))
		system := s.Expect("system")
		require.Equal(t, "error", system.Get("status"))
		require.Contains(t, system.Get("message"), want)
	}
	db.Exec("insert into notes values (1)")
	sendPublic(db, "db", "still open")
	s.ExpectBroadcast("still open")

	waiting := object{"postgres_changes": []object{{"table": "closed", "filter": "secret=like.a%"}}, "postgres_changes_options": object{"wait": true}}
	requireRefused(t, s.TryJoin("db", apptest.Token(t, "ann"), waiting), "RealtimeDisabledForConfiguration")

	s.Join("db", "", changesOf(object{"table": "closed"}))
	require.Equal(t, "error", s.Expect("system").Get("status"))
	s.Push("db", "access_token", object{"access_token": apptest.Token(t, "ann")})
	expectSubscribed(t, s)
	db.Exec("insert into closed values (1, 'hush'); update closed set id = 2")
	expectChanges(t, s, `INSERT {"id":1}`, `UPDATE {}{"id":2}`)
}

func TestSelectAndPrivilegesNarrowTheColumns(t *testing.T) {
	db, node := start(t)
	db.Exec(`create table people (id int primary key, name text, mail text not null unique, wage int, unlisted int);
		alter table people replica identity using index people_mail_key;
		grant select (id, name, mail, unlisted) on people to authenticated; grant select (name) on people to anon;
		alter publication supabase_realtime add table people (id, name, mail, wage); create table hidden (id int); select realtime.enable_changes('hidden')`)
	ann := apptest.Token(t, "ann")
	wide, narrow, keyless := follow(t, node, ann, object{}), follow(t, node, ann, object{"table": "people", "select": []string{"name"}}), follow(t, node, "", object{})
	db.Exec("insert into hidden values (1); insert into people values (1, 'n', 'm', 9, 9); delete from people")
	expectChanges(t, wide, `INSERT {"id":1,"name":"n","mail":"m"}`, `DELETE {"mail":"m"}`)
	expectChanges(t, narrow, `INSERT {"id":1,"name":"n"}`, `DELETE {}`)
	frame := keyless.Expect("postgres_changes")
	require.Equal(t, `{}[]["Error 401: Unauthorized"]`, frame.Get("data.record")+frame.Get("data.columns")+frame.Get("data.errors"))

	db.Exec("revoke select (name) on people from authenticated; insert into people values (2, 'n', 'm')")
	expectChanges(t, wide, `INSERT {"id":2,"mail":"m"}`)
	expectRejoin(t, narrow, "MessagesMissed")
}

func TestPoliciesAreCheckedOnEachImage(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + ownNotes)
	ann, bob, anon := follow(t, node, apptest.Token(t, "ann"), notes), follow(t, node, apptest.Token(t, "bob"), notes), follow(t, node, "", notes)
	db.Exec(`insert into notes values (1, 'ann', 'for ann'); update notes set body = 'still'; update notes set owner = 'bob', body = 'for bob';
		delete from notes; insert into notes values (2, 'ann'), (3, 'bob')`)
	expectChanges(t, ann, `INSERT {"id":1,"owner":"ann","body":"for ann"}`, `UPDATE {"id":1,"owner":"ann","body":"for ann"}{"id":1,"owner":"ann","body":"still"}`,
		`DELETE {"id":1}`)
	expectChanges(t, bob, `UPDATE {"id":1}{"id":1,"owner":"bob","body":"for bob"}`, `DELETE {"id":1,"owner":"bob","body":"for bob"}`)
	expectIDs(t, ann, 2)
	expectIDs(t, bob, 3)

	ann.Push("db", "access_token", object{"access_token": apptest.Token(t, "bob")})
	expectSubscribed(t, ann)
	db.Exec("insert into notes values (4, 'ann'), (5, 'bob')")
	expectIDs(t, ann, 5)
	db.Exec("alter table notes disable row level security; insert into notes values (6)")
	expectIDs(t, anon, 6)
}

func TestPoliciesAgreeWithAQuery(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + `alter table notes enable row level security;
		create table shares (note int, subject text); grant select on shares to authenticated; insert into shares values (1, 'ann'), (2, 'bob'), (4, 'ann');
		alter table shares enable row level security; create policy own on shares using (subject = realtime.subject());
		create schema private; create function private.is_open(notes) returns bool language sql security definer return $1.body = 'open';`)
	for _, policy := range []string{
		"shared on notes for select using (exists (select from shares where note = notes.id))",
		"writes on notes for update using (true)",
		"others on notes to anon using (true)",
		"whole_row on notes using (private.is_open(notes))",
		"not_four on notes as restrictive using (id <> 4)",
	} {
		db.Exec("truncate notes; create policy " + policy)
		sockets := map[string]*apptest.Socket{"ann": follow(t, node, apptest.Token(t, "ann"), notes), "bob": follow(t, node, apptest.Token(t, "bob"), notes)}
		db.Exec("insert into notes values (1, null, ''), (3, null, 'open'), (4, null, ''), (5, null, null), (2, null, ''); insert into shares values (9, 'ann'), (9, 'bob'); insert into notes values (9)")
		for subject, s := range sockets {
			conn := db.Conn()
			_, err := conn.Exec(t.Context(), "set role authenticated; set request.jwt.claim.sub = "+subject)
			require.NoError(t, err)
			var visible []int
			require.NoError(t, conn.QueryRow(t.Context(), "select array(select id from notes order by ctid)").Scan(&visible))
			require.Greater(t, len(visible), 1)
			expectIDs(t, s, visible...)
		}
	}
}

func TestWhatCannotBeDeliveredIsNeverSkipped(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + `alter table notes enable row level security;
		create policy p on notes using (case realtime.subject() when 'failing' then 1 / (id - id) = 1 when 'slow' then pg_sleep(id * 60) is null else true end)`)
	healthy, failing, slow := follow(t, node, "", notes), follow(t, node, apptest.Token(t, "failing"), notes), follow(t, node, apptest.Token(t, "slow"), notes)
	db.Exec("insert into notes values (1)")
	expectIDs(t, healthy, 1)
	expectRejoin(t, failing, "MessagesMissed")
	expectRejoin(t, slow, "MessagesMissed")

	for _, fault := range []string{
		"select realtime.pause('notes'); insert into notes values (2); select realtime.unpause('notes')",
		"insert into notes values (3); alter table notes rename owner to author",
		"insert into notes values (4); alter table notes rename to memos",
	} {
		db.Exec("alter table notes drop if exists author, add if not exists owner text default 'ann'")
		s := follow(t, node, "", object{"table": "notes", "filter": "owner=eq.ann"})
		db.Exec(fault)
		expectRejoin(t, s, "MessagesMissed")
	}
	expectRejoin(t, healthy, "MessagesMissed")
}

func TestAHugeStatementReachesQuickAndSlowSubscribers(t *testing.T) {
	const rows = 100_000
	db, node := start(t)
	db.Exec(notesTable + ownNotes)
	ann := apptest.Token(t, "ann")
	quick, slow := follow(t, node, ann, notes), follow(t, node, ann, notes)
	late := db.Begin("insert into notes values (0, 'ann')")
	db.Exec("insert into notes select generate_series(1, $1::int), 'ann'", rows)
	expectIDs(t, quick, 1)
	late()
	// The row that commits late may come at any point.
	lateRows := map[*apptest.Socket]int{}
	expectRun := func(s *apptest.Socket, first, last int) {
		for id := first; id <= last; {
			switch frame := s.Next(); frame.Get("data.record.id") {
			case strconv.Itoa(id):
				id++
			case "0":
				lateRows[s]++
			default:
				require.Failf(t, "out of order", "wanted %d, got %s", id, frame.Raw)
			}
		}
	}
	expectRun(quick, 2, rows)

	// Rows keep coming while the slow one catches up and returns to the shared lane.
	for part := range 100 {
		db.Exec("insert into notes values ($1, 'ann')", rows+1+part)
		expectRun(slow, part*rows/100+1, (part+1)*rows/100)
	}
	for id := rows + 101; id <= rows+200; id++ {
		db.Exec("insert into notes values ($1, 'ann')", id)
	}
	expectRun(slow, rows+1, rows+200)
	expectRun(quick, rows+1, rows+200)
	slow.Sync()
	require.Equal(t, map[*apptest.Socket]int{quick: 1, slow: 1}, lateRows)
}

func TestExpiryAndRevocationStopChanges(t *testing.T) {
	db, node := start(t, "PGCAST_TOKEN_GRACE=0s")
	grantByTable(db)
	grant(db, "ann", "db", "read broadcast")
	grant(db, "bob", "db", "read broadcast")
	db.Exec(notesTable)
	config := changesOf(notes)
	maps.Copy(config, private)
	ann, bob := node.Dial(v2), node.Dial(v2)
	for subject, s := range map[string]*apptest.Socket{"ann": ann, "bob": bob} {
		s.Join("db", apptest.Token(t, subject), config)
		expectSubscribed(t, s)
	}
	db.Exec(`create policy slow on realtime.messages as restrictive for select using (pg_sleep(0.3) is not null)`)
	db.Exec("delete from grants where subject = 'ann'; select realtime.revoke('db'); insert into notes values (1)")
	expectClosed(t, ann, "permissions")
	expectIDs(t, bob, 1)

	expiring := follow(t, node, briefToken(t, node, "cy"), notes)
	expectClosed(t, expiring, "expired")
	db.Exec("insert into notes values (2)")
	expectIDs(t, bob, 2)
	expiring.Sync()
	ann.Sync()
}

func TestAJoinWaitsUntilChangesAreCaptured(t *testing.T) {
	db, node := start(t)
	db.Exec(`create table events (id int) partition by range (id); create table events_all partition of events default;
		grant select on events to anon; alter publication supabase_realtime add table events, events_all`)
	// An attempt to make the triggers is brief and is rolled back, but a sequence remembers it.
	db.Exec(`create sequence attempts;
		create function count_attempt() returns event_trigger language plpgsql as $$ begin perform nextval('public.attempts'); end $$;
		create event trigger attempts on ddl_command_start when tag in ('CREATE TRIGGER') execute function count_attempt()`)
	commit := db.Begin("insert into events values (1)")
	s := node.Dial(v2)
	ref := s.Push("db", "phx_join", object{"config": changesOf(object{"table": "events"})})
	db.Await("select last_value > 1 from attempts")
	db.Exec("insert into events values (2)")
	commit()
	require.Equal(t, "ok", s.Reply(ref).Get("status"))
	db.Exec("insert into events_all values (3)")
	expectSubscribed(t, s)
	expectIDs(t, s, 3)

	db.Exec("alter publication supabase_realtime drop table events, events_all; insert into events values (4)")
	db.Await("select not exists (select from realtime.captured_tables)")
	expectRejoin(t, s, "MessagesMissed")
}

func TestAWildcardIsToldOfATableThatWasListedBeforeItWasCaptured(t *testing.T) {
	db, node := start(t)
	everything := follow(t, node, "", object{})
	db.Exec(notesTable + "insert into notes values (1)")
	s := follow(t, node, "", notes)
	expectRejoin(t, everything, "MessagesMissed")
	db.Exec("insert into notes values (2)")
	expectIDs(t, s, 2)
}

func TestChangesNeedNoSuperuserAndCannotBeForgedOrRead(t *testing.T) {
	t.Parallel()
	admin := pgtest.Cluster(t, map[string]string{"wal_level": "minimal", "max_wal_senders": "0"})
	ownerRole, otherRole := admin.NewRole("owner", "createrole"), admin.NewRole("other", "bypassrls in role pg_read_all_data")
	admin.Exec("alter database postgres owner to " + ownerRole + "; grant create on schema public to " + otherRole)
	owner, other := admin.As(ownerRole).Install(), admin.As(otherRole)
	owner.Exec(notesTable + "create policy everything on realtime.messages using (true)")
	other.Exec("create table theirs (id int); grant select on theirs to anon")
	admin.Exec("alter publication supabase_realtime add table theirs")
	bridge := admin.NewRole("bridge", "in role pgcast_bridge")
	node := apptest.Serve(t, admin.As(bridge))

	s := node.Dial(v2)
	s.Join("db", "", changesOf(object{"table": "theirs"}))
	require.Contains(t, s.Expect("system").Get("message"), "select realtime.enable_changes('public.theirs');")
	other.Exec("select realtime.enable_changes('public.theirs')")
	s = follow(t, node, "", notes, object{"table": "theirs"})
	spy := node.Dial(v2)
	spy.Join("public.notes", "", object{"private": true, "broadcast": object{"resume": true}})

	other.Exec("insert into realtime.signal_inbox values ('notes'::regclass, false, '{}')")
	require.Zero(t, pgtest.Value[int](admin, "select count(*) from realtime.signals where payload = '{}'"))
	require.ErrorContains(t, other.Try("insert into realtime.signals values ('change', 'public.notes', '{}')"), "permission denied")
	owner.Exec("set local quote_all_identifiers = on; insert into notes values (1)")
	admin.Exec("alter table theirs owner to " + ownerRole + "; insert into theirs values (2)")
	expectIDs(t, s, 1, 2)
	require.Zero(t, pgtest.Value[int](admin, "select count(*) from realtime.messages"))
	require.Zero(t, pgtest.Value[int](admin.As(admin.NewRole("reader", "in role pg_read_all_data")),
		"select (select count(*) from realtime.signal_inbox) + (select count(*) from realtime.signals) + (select count(*) from realtime.traffic)"))
	spy.Join("public.notes", "", object{"private": true, "broadcast": object{"replay": object{"since": 0}}})
	sendPrivate(owner, "public.notes", "only this")
	spy.ExpectBroadcast("only this")
}
