package server_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func requestRows(node *apptest.Node, token, topic, query string, headers ...string) apptest.Response {
	return node.Request(http.MethodGet, "/realtime/v1/rows/"+url.PathEscape(topic)+"?private=true&"+query, "",
		append(headers, "Authorization", "Bearer "+token)...)
}

func pageOfRows(t *testing.T, node *apptest.Node, topic, query string) gjson.Result {
	t.Helper()
	response := requestRows(node, apptest.SecretKey, topic, query)
	require.Equal(t, http.StatusOK, response.Status, response.Body)
	require.True(t, gjson.Valid(response.Body), response.Body)
	return gjson.Parse(response.Body)
}

// allRows follows the pages to their end, and returns one column and the length of each page.
func allRows(t *testing.T, node *apptest.Node, topic, query, column string) (values []string, lengths []int) {
	t.Helper()
	for after := ""; ; {
		page := pageOfRows(t, node, topic, query+"&after="+after)
		for _, value := range page.Get("rows.#." + column).Array() {
			values = append(values, value.String())
		}
		lengths = append(lengths, int(page.Get("rows.#").Int()))
		if after = page.Get("next").Str; after == "" {
			return values, lengths
		}
	}
}

func TestRowsAreGivenOnlyForALiveWatchAndATopicThatTheCallerMayJoin(t *testing.T) {
	db, node := start(t)
	grantByTable(db)
	grant(db, "ann", "project:7", "read broadcast")
	grant(db, "bob", "project:7", "read presence", "write broadcast")
	db.Exec(`create table issues (id int primary key, project int, title text, secret text, draft boolean);
		insert into issues values (1, 7, 'a', 's', false), (2, 8, 'b', 's', false), (3, 7, 'c', 's', true), (4, null, 'd', 's', false);
		select realtime.watch('issues', 'project:{project}')`)
	ann := apptest.Token(t, "ann")
	require.Equal(t, http.StatusNotFound, requestRows(node, ann, "project:7", "table=issues").Status)

	db.Exec(`select realtime.watch('issues', 'project:{project}', columns => '{id,title}', condition => 'not draft', live => true)`)
	for _, table := range []string{"issues", "public.issues"} {
		response := requestRows(node, ann, "project:7", "table="+table)
		require.Equal(t, "no-store", response.Header.Get("Cache-Control"))
		require.JSONEq(t, `{"key":["id"],"rows":[{"id":1,"title":"a"}],"next":null}`, gjson.Get(response.Body, "{key,rows,next}").Raw)
	}
	for _, c := range []struct {
		token, topic, query string
		status              int
	}{
		{ann, "project:8", "table=issues", http.StatusForbidden},
		{apptest.Token(t, "bob"), "project:7", "table=issues", http.StatusForbidden},
		{apptest.PublishableKey, "project:7", "table=issues", http.StatusForbidden},
		{"nonsense", "project:7", "table=issues", http.StatusUnauthorized},
		{ann, "project:7", "table=grants", http.StatusNotFound},
		{ann, "project:7", "", http.StatusUnprocessableEntity},
		{ann, "project:7", "table=%00", http.StatusUnprocessableEntity},
		{ann, "project:7", "table=issues&limit=16001", http.StatusUnprocessableEntity},
		{ann, "project:7", "table=issues&after=1", http.StatusUnprocessableEntity},
		{ann, "project:7", fmt.Sprintf("table=issues&after=%x", `["1') or ('1"]`), http.StatusUnprocessableEntity},
		{ann, "project:7", fmt.Sprintf("table=issues&after=%x", `["1","2"]`), http.StatusUnprocessableEntity},
	} {
		require.Equal(t, c.status, requestRows(node, c.token, c.topic, c.query).Status, "%s?%s", c.topic, c.query)
	}
	public := node.Request(http.MethodGet, "/realtime/v1/rows/project:7?table=issues", "", "apikey", apptest.PublishableKey)
	require.Equal(t, http.StatusNotFound, public.Status, "anybody may join the public topic of that name")
	for _, topic := range []string{"project:07", "project:99999999999"} {
		require.Equal(t, "[]", pageOfRows(t, node, topic, "table=issues").Get("rows").Raw)
	}

	db.Exec(`select realtime.watch('issues', 'project:{id}', name => 'by id')`)
	require.Equal(t, http.StatusConflict, requestRows(node, ann, "project:7", "table=issues").Status)
}

func TestALoadUsesTheWatchThatFitsItsTopicAndTableBest(t *testing.T) {
	db, node := start(t)
	db.Exec(`create table issues (id int primary key, project int, open boolean); insert into issues values (1, 7, true), (2, 7, false), (3, 8, true);
		select realtime.watch('issues', 'project:{project}', live => true),
			realtime.watch('issues', 'project:{project}:open', condition => 'open', name => 'open', live => true),
			realtime.watch('issues', 'project:all', name => 'all', live => true)`)
	for topic, ids := range map[string]string{"project:7": "[1,2]", "project:7:open": "[1]", "project:all": "[1,2,3]"} {
		require.Equal(t, ids, pageOfRows(t, node, topic, "table=issues").Get("rows.#.id").Raw, topic)
	}

	db.Exec(`alter table issues rename to old_issues; create table issues (like old_issues including all); insert into issues values (4, 7);
		select realtime.watch('issues', 'project:{project}', live => true)`)
	require.Equal(t, "[4]", pageOfRows(t, node, "project:7", "table=issues").Get("rows.#.id").Raw)
}

// Clients retry after status 503, and give up after 404.
func TestLoadsAreRefusedOnlyForAWhileWhenATableIsMadeAgain(t *testing.T) {
	db, node := start(t)
	const create, watch = "create table issues (id int primary key);", "select realtime.watch('issues', 'issues', live => true);"
	db.Exec(create + watch)
	for _, step := range []struct {
		change string
		status int
	}{
		{"drop table issues", http.StatusServiceUnavailable},
		{create + "select realtime._review_watches()", http.StatusServiceUnavailable},
		{"select realtime.watch('issues', 'issues', live => true, name => 'another')", http.StatusOK},
		{"select realtime.unwatch('issues', 'another');" + watch, http.StatusOK},
		{"select realtime.unwatch('issues')", http.StatusNotFound},
	} {
		db.Exec(step.change)
		require.Equal(t, step.status, requestRows(node, apptest.SecretKey, "issues", "table=issues").Status, step.change)
	}
}

func TestRowsAreTheRecordsOfTheirEvents(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("alter database " + db.Name + " set timezone = 'Asia/Tokyo'; create extension citext; create type mood as enum ('calm'); create domain feeling as mood")
	node := apptest.Serve(t, db)
	for i, c := range []struct{ kind, value string }{
		{"text", `it's a:b%/"é"`}, {"citext", "MiXed"}, {"uuid", "6f9619ff-8b86-d011-b42d-00c04fc964ff"}, {"feeling", "calm"}, {"boolean", "true"},
		{"timestamptz", "2027-01-02 03:04:05+09"}, {"numeric", "1.50"}, {"float8", "1e30"}, {"bytea", "ab"}, {"int[]", "{1,2}"},
		{"jsonb", `"word"`}, {"json", `{"a": "\u0000"}`}, {"interval", "1 day"}, {"char(3)", "a"},
		{"text", `\",[{\`}, {"jsonb", `{"a": ["]", null]}`}, {"text[]", `{"a,b",NULL}`}, {"time", "24:00"}, {"point", "(1,2)"},
		{"date", "infinity"}, {"date", "0044-03-15 BC"},
	} {
		table := fmt.Sprintf("t%d", i)
		db.Exec(fmt.Sprintf(`create table %[1]s (id int primary key, v %[2]s); select realtime.watch('%[1]s', '%[1]s:{v}:{id}', live => true)`, table, c.kind))
		db.Exec(fmt.Sprintf("insert into %s values (1, $1::text::%s)", table, c.kind), c.value)
		event := gjson.Parse(pgtest.Value[string](db, "select json_build_array(topic, payload -> 'record')::text from realtime.messages order by seq desc limit 1"))
		require.JSONEq(t, "["+event.Get("1").Raw+"]", pageOfRows(t, node, event.Get("0").Str, "table="+table).Get("rows").Raw, c.kind)
	}
	// From Postgres 18 on, a generated column can be virtual.
	kind := pgtest.Value[string](db, "select case when current_setting('server_version_num')::int < 180000 then 'stored' else 'virtual' end")
	db.Exec(`create table sums (id int primary key, twice int generated always as (2 * id) ` + kind + `);
		select realtime.watch('sums', 'sums', live => true); insert into sums values (1)`)
	require.JSONEq(t, pgtest.Value[string](db, "select payload ->> 'record' from realtime.messages where topic = 'sums'"),
		pageOfRows(t, node, "sums", "table=sums").Get("rows.0").Raw)

	require.Equal(t, "[]", pageOfRows(t, node, "t1:mixed:1", "table=t1").Get("rows").Raw, "equal values may have different topics")
}

func TestPagesGoByKeyAndAreBounded(t *testing.T) {
	db, node := start(t)
	db.Exec(`create extension citext;
		create table "Odd Name" (a citext, b int, body text, primary key (a, b)) partition by hash (b);
		create table odd0 partition of "Odd Name" for values with (modulus 2, remainder 0);
		create table odd1 partition of "Odd Name" for values with (modulus 2, remainder 1);
		insert into "Odd Name" select a, b, a || b from unnest(array['a', 'B', 'c''"', 'D']) a, unnest('{2,10,11}'::int[]) b;
		create table wide (id int primary key, body text);
		insert into wide select n, repeat('x', case when n <= 5 then 1500000 else 0 end) from generate_series(1, 20010) n;
		select realtime.watch('"Odd Name"', 'odd', live => true), realtime.watch('wide', 'wide', live => true)`)

	bodies, lengths := allRows(t, node, "odd", "table=Odd+Name&limit=4", "body")
	require.ElementsMatch(t, pgtest.Value[[]string](db, `select array_agg(body) from "Odd Name"`), bodies)
	require.Equal(t, []int{4, 4, 4, 0}, lengths)

	db.Exec(`create table paths (path int[] primary key); insert into paths values ('{}'), ('{1}'), ('{1,2}'), ('{2}');
		select realtime.watch('paths', 'paths', live => true)`)
	paths, _ := allRows(t, node, "paths", "table=paths&limit=3", "path")
	require.ElementsMatch(t, []string{"[]", "[1]", "[1,2]", "[2]"}, paths)

	ids, lengths := allRows(t, node, "wide", "table=wide", "id")
	require.Equal(t, pgtest.Value[[]string](db, "select array_agg(id::text order by id) from wide"), ids)
	require.Equal(t, []int{3, 4000, 16000, 7}, lengths)

	response := requestRows(node, apptest.SecretKey, "wide", "table=wide", "Accept-Encoding", "gzip")
	unzipped, err := gzip.NewReader(strings.NewReader(response.Body))
	require.NoError(t, err)
	size, err := io.Copy(io.Discard, unzipped)
	require.NoError(t, err)
	require.Greater(t, size, int64(10*len(response.Body)))
}

func TestPagesGoByAKeyWhoseOperatorsDoNotTellItsType(t *testing.T) {
	db, node := start(t)
	db.Exec(`create type pair as (a int, b text);
		create table pairs (k pair primary key, n int);
		insert into pairs values ('(1,a)', 1), ('(1,)', 2), ('(2,a)', 3);
		create table classes (k regclass, n int, primary key (k, n));
		insert into classes values ('pg_class', 1), ('pg_class', 2), ('pairs', 3);
		create type mood as enum ('sad', 'calm', 'glad');
		create domain known_mood as mood not null;
		create domain own_mood as known_mood;
		create table moods (k own_mood primary key, n int);
		insert into moods values ('sad', 1), ('calm', 2), ('glad', 3);
		select realtime.watch(name::regclass, name, live => true) from unnest(array['pairs', 'classes', 'moods']) name`)
	for _, table := range []string{"pairs", "classes", "moods"} {
		values, _ := allRows(t, node, table, "limit=1&table="+table, "n")
		require.Equal(t, []string{"1", "2", "3"}, values, table)
	}
}

func TestALiveWatchRefusesAKeyThatClientsCouldNotTellApart(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create domain document as jsonb;
		create table plain (k jsonb primary key);
		create table wrapped (n int, k document, primary key (n, k));
		create table included (n int, k jsonb, primary key (n) include (k))`)
	for _, table := range []string{"plain", "wrapped"} {
		require.ErrorContains(t, db.Try("select realtime.watch($1, live => true)", table), "jsonb in its primary key")
	}
	db.Exec("select realtime.watch('plain'), realtime.watch('included', live => true)")
}

// JSON takes six bytes for a control character, which a page's bound does not foresee.
func TestTheLargestPagesFitARequestsMemory(t *testing.T) {
	db, node := start(t, "PGCAST_SOCKET_MEMORY_MB=32")
	db.Exec(`create table notes (id int primary key, body text);
		insert into notes select n, repeat(chr(1), 1300000) from generate_series(1, 5) n;
		select realtime.watch('notes', 'notes', live => true)`)
	require.Equal(t, "[1,2,3,4]", pageOfRows(t, node, "notes", "table=notes").Get("rows.#.id").Raw)
}

func TestAPageCanListItsRowsColumnByColumn(t *testing.T) {
	db, node := start(t)
	db.Exec(`create table notes (id int primary key, "it's ""%s""" text, part numeric, value1 jsonb, columns float8);
		insert into notes values (1, 'a', 1.50, '{"b": [1]}', 2.5), (2, null, null, null, null);
		select realtime.watch('notes', 'notes', live => true), realtime.watch('notes', 'notes:{id}', name => 'one', columns => '{id,part}', live => true)`)
	require.JSONEq(t, `{"id":[1,2], "it's \"%s\"":["a",null], "part":[1.5,null], "value1":[{"b":[1]},null], "columns":[2.5,null]}`,
		pageOfRows(t, node, "notes", "table=notes&columnar=true").Get("columns").Raw)
	require.JSONEq(t, `{"id":[], "part":[]}`, pageOfRows(t, node, "notes:3", "table=notes&columnar=true").Get("columns").Raw)
	require.Equal(t, pgtest.Value[string](db, "select array_to_json(array(select jsonb_object_keys(to_jsonb(n)) from notes n where id = 1))::text"),
		pageOfRows(t, node, "notes", "table=notes").Get("rows.0.@keys").Raw, "a row's members are in the order of its events'")
}

// A function takes at most 100 arguments, and a query has at most 1,664 results.
func TestAPageMayHaveAsManyColumnsAsATable(t *testing.T) {
	db, node := start(t)
	db.Exec(pgtest.Value[string](db, `select format('create table wide (id int primary key, %s)',
		string_agg(format('c%s %s', n, (array['int', 'text', 'numeric'])[1 + n % 3]), ', ')) from generate_series(1, 1599) n`))
	db.Exec(`insert into wide (id, c1598) select n, n from generate_series(1, 300) n; select realtime.watch('wide', 'wide', live => true)`)
	values, lengths := allRows(t, node, "wide", "table=wide", "c1598")
	require.Equal(t, pgtest.Value[[]string](db, "select array_agg(id::text order by id) from wide"), values)
	require.Len(t, lengths, 2, "the names and the NULLs count toward a page's bytes")
}

func TestAPagesCursorIsOfTheSameInstantAsItsRows(t *testing.T) {
	db, node := start(t)
	db.Exec(`create table notes (id int primary key); select realtime.watch('notes', 'notes', live => true)`)
	commit := db.Begin("insert into notes values (1)")
	db.Exec("insert into notes values (2)")
	page := pageOfRows(t, node, "notes", "table=notes")
	require.JSONEq(t, `[{"id":2}]`, page.Get("rows").Raw)
	commit()
	db.Exec("insert into notes values (3)")

	s := node.Dial(v2)
	require.Equal(t, "false", resume(s, "notes", page.Get("cursor").Str).Get("response.gap"))
	require.Equal(t, "1", s.ExpectBroadcast("INSERT").Get("payload.record.id"))
	require.Equal(t, "3", s.ExpectBroadcast("INSERT").Get("payload.record.id"))
}

func TestRowsAreReadAsTheTablesOwnerAndNoOneElse(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	name := db.NewRole("owner", "")
	db.Exec(fmt.Sprintf("create schema app authorization %[1]s; select realtime.allow_send('%[1]s')", name))
	owner := db.As(name)
	owner.Exec(`create table app.notes (id int primary key); insert into app.notes values (1);
		alter table app.notes enable row level security;
		create function app.test() returns boolean language plpgsql as $$ begin return current_user = '` + name + `'; end $$;
		select realtime.watch('app.notes', 'notes', condition => 'app.test()', live => true)`)
	node := apptest.Serve(t, db.As(db.NewRole("node", "in role pgcast_bridge")))
	require.JSONEq(t, `[{"id":1}]`, pageOfRows(t, node, "notes", "table=notes").Get("rows").Raw)
	require.ErrorContains(t, owner.Try("select realtime._read_rows('notes', true, 'notes', null, 1)"), "permission denied")

	requireUnavailable := func(code, logged string) {
		t.Helper()
		response := requestRows(node, apptest.SecretKey, "notes", "table=notes")
		require.Equal(t, []any{http.StatusServiceUnavailable, code}, []any{response.Status, gjson.Get(response.Body, "code").Str})
		node.AwaitOutput(logged)
	}
	redefine := func(body string) {
		owner.Exec("create or replace function app.test() returns boolean language plpgsql as $$ begin " + body + "; return true; end $$")
	}
	redefine("perform set_config('role', 'none', true)")
	requireUnavailable("WatchUnavailable", "SQLSTATE 42501")
	redefine("perform pg_sleep(60)")
	requireUnavailable("ServerBusy", "statement timeout")
	redefine("null")

	owner.Exec("alter table app.notes disable trigger user")
	requireUnavailable("WatchUnavailable", "its triggers are disabled")
	owner.Exec("alter table app.notes enable trigger user, force row level security")
	requireUnavailable("WatchUnavailable", "FORCE ROW LEVEL SECURITY")
	require.ErrorContains(t, owner.Try("select realtime.watch('app.notes', 'notes', live => true)"), "FORCE ROW LEVEL SECURITY")
	db.Exec("alter table app.notes no force row level security, owner to current_user")
	requireUnavailable("WatchUnavailable", "its table has a new owner")
}

func TestALoadReadsOnlyItsTopicsRows(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	// A fifth of the rows are the topic's, which makes a walk along the primary key look cheap.
	db.Exec(`create extension citext; create table issues (id int primary key, org citext);
		insert into issues select n, 'o' || n / 4000 from generate_series(1, 20000) n;
		select realtime.watch('issues', 'org:{org}', live => true)`)
	db.Exec(pgtest.Value[string](db, "select fix from realtime._live_watches_without_index()") + "analyze issues")
	require.Zero(t, pgtest.Value[int](db, "select count(*) from realtime._live_watches_without_index()"))

	const rowsRead = "select seq_tup_read + idx_tup_fetch from pg_stat_xact_user_tables where relname = 'issues';"
	results, err := db.Conn().PgConn().Exec(t.Context(), "select page from realtime._read_rows('org:o4', true, 'issues', null, 10);"+rowsRead).ReadAll()
	require.NoError(t, err)
	require.EqualValues(t, 10, gjson.GetBytes(results[0].Rows[0][0], "columns.id.#").Int())
	require.Less(t, gjson.ParseBytes(results[1].Rows[0][0]).Int(), int64(20))
}
