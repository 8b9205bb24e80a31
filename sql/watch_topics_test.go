package sql_test

import (
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

const (
	reservedPatterns = "select pattern from realtime._watched_topics()"
	reloadPatterns   = "select pattern from realtime.reloads"
)

// reaches reports whether any of a query's patterns fits a topic, on which Postgres and Go must agree.
func reaches(t *testing.T, db *pgtest.DB, patterns, topic string) (reached bool) {
	t.Helper()
	for _, pattern := range pgtest.Value[[]string](db, "select array("+patterns+")") {
		fits := regexp.MustCompile(pattern).MatchString(topic)
		require.Equal(t, fits, pgtest.Value[bool](db, "select $1::text ~ $2", topic, pattern), "%q and %q", pattern, topic)
		reached = reached || fits
	}
	return reached
}

func TestAWatchReachesTheTopicsThatItCanSendTo(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create domain number as int")
	for _, c := range []struct{ kind, template, values, other string }{
		{"bigint", "p:{v}", "'{0,7,-9223372036854775808}'", "p:7:jobs"},
		{"int", "{v}-{v}", "'{-1,2}'", "1-2-3"},
		{"date", "p:{v}", "'{2027-01-02,infinity,-infinity,0044-03-15 BC,123456-01-01}'", "p:2027-01-02:jobs"},
		{"date", "p:{v}:x", "'{infinity}'", "infinity:x"},
		{"uuid", "p:{v}", "'{6F9619FF-8B86-D011-B42D-00C04FC964FF}'", "p:a-name-that-has-thirty-six-letters:x"},
		{"float8", "p:{v}:x", "'{NaN,-Infinity,-1e-30}'", "p:1:2:x"},
		{"numeric", "p:{v}", "'{1.50,-2,Infinity}'", "p:1:jobs"},
		{"boolean", "p:{v}", "'{t,f}'", "p:true:jobs"},
		{"number", "p:{v}", "'{-1}'", "p:1:jobs"},
		{"text", `{v}]{v}\{v}^{v}[{v}é{v}.`, `array['', e'a\n]\\^[é%']`, "a]b"},
		{"text", "p:{v}:x", "array['a:b']", "p:a:x:y"},
	} {
		db.Exec(fmt.Sprintf(`drop table if exists items; truncate realtime.watch_definitions, realtime.reloads; delete from realtime.messages;
			create table items (v %[1]s); select realtime.watch('items', '%s'); insert into items select unnest(%s::%[1]s[]); truncate items`, c.kind, c.template, c.values))
		sent := pgtest.Value[[]string](db, "select array(select topic from realtime.messages)")
		require.NotEmpty(t, sent)
		for _, patterns := range []string{reservedPatterns, reloadPatterns} {
			for _, topic := range sent {
				require.True(t, reaches(t, db, patterns, topic), topic)
			}
			require.False(t, reaches(t, db, patterns, c.other), c.other)
		}
	}
}

func TestAWatchsReachFollowsAColumnsType(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const create = "drop table if exists items; truncate realtime.watch_definitions, realtime.reloads; create table items (p %s); select realtime.watch('items', 'p:{p}');"
	for _, then := range []string{
		"truncate items", "select realtime.unwatch('items')", "select realtime._review_topic('p:text', true)",
		"select realtime.pause('items'), realtime.unpause('items')", `drop trigger "~pgcast_watch:default" on items; select realtime._review_watches()`,
	} {
		db.Exec(fmt.Sprintf(create, "int") + "alter table items alter p type text")
		require.True(t, reaches(t, db, reservedPatterns, "p:text"), "before any review")
		db.Exec(then)
		require.True(t, reaches(t, db, reloadPatterns, "p:text"), then)
	}

	db.Exec(fmt.Sprintf(create, "text") + "alter table items alter p type int using 1; select realtime._review_watches()")
	require.True(t, reaches(t, db, reloadPatterns, "p:text"), "its rows have left that topic")
	require.False(t, reaches(t, db, reservedPatterns, "p:text"))

	old := db.Conn()
	_, err := old.Exec(t.Context(), "begin isolation level repeatable read; select 1")
	require.NoError(t, err)
	db.Exec("alter table items alter p type text; select realtime._review_watches(); delete from realtime.reloads")
	_, err = old.Exec(t.Context(), "truncate items; commit")
	require.NoError(t, err)
	require.True(t, reaches(t, db, reloadPatterns, "p:text"), "the snapshot still shows an integer")
}

func TestTheTriggersOfAnEarlierVersionReachTopicsWithUnencodedSeparators(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	script, err := os.ReadFile("testdata/format-1.sql")
	require.NoError(t, err)
	db.Exec(string(script))
	db.Exec("create table items (a text, b int); select realtime.watch('items', '{a}:{b}'); alter table items rename b to c")
	db.Install().Exec("insert into items values ('x:y', 1)")
	require.Equal(t, "x:y:1", pgtest.Value[string](db, "select topic from realtime.messages"))
	require.True(t, reaches(t, db, reservedPatterns, "x:y:1"))
}

func TestATablesOwnerCannotChooseTheRegularExpressionOfAReload(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table items (id int); select realtime.watch('items');
		insert into realtime.signal_inbox values ('items'::regclass, true, '{"kind": "watch", "pattern": "(", "literals": ["("]}')`)
	require.True(t, reaches(t, db, reloadPatterns, "("))
}

func TestASecondLiveWatchForTheSameTopicsIsRefused(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const first, second = "select realtime.watch('items', 'p:{p}', live => true);", "select realtime.watch('items', 'p:{ P }', live => true, name => 'second');"
	db.Exec("create table items (id uuid primary key, p int);" + first + first)
	require.ErrorContains(t, db.Try(second), `the live watch "default" already sends`)
	db.Exec(`select realtime.watch('items', 'p:{p}', live => true, name => 'public', private => false),
		realtime.watch('items', 'p:{id}', live => true, name => 'by id')`)
	db.Exec(`drop trigger "~pgcast_watch:default" on items;` + second)
}

// Its events would otherwise go into the lists of clients that have loaded already.
func TestANewWatchMakesALiveTableReloadOnTheTopicsThatTheyShare(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table items (id int primary key, p int);
		select realtime.watch('items', 'other', name => 'first'), realtime.watch('items', 'p:{p}', live => true)`)
	require.Zero(t, takeReloads(db))
	db.Exec("select realtime.watch('items', 'p:7', columns => '{id}', name => 'narrow')")
	require.True(t, reaches(t, db, reloadPatterns, "p:7"))
	require.False(t, reaches(t, db, reloadPatterns, "p:8"))
}
