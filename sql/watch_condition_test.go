package sql_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

// Postgres prefers an exact overload anywhere on the search path to a polymorphic function in pg_catalog.
func TestAnOverloadOnThePathDoesNotRunAsTheTablesOwner(t *testing.T) {
	t.Parallel()
	for name, body := range map[string]string{
		"a path of its own":   "language plpgsql set search_path = pg_catalog, pg_temp as 'begin return n > 0; end'",
		"a SQL-standard body": "language sql return n > 0",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			db.Exec(`grant create on schema public to public; create table items (id int primary key, tags text[]);
				create function passes(n int) returns boolean ` + body + `;
				select realtime.watch('items', 't', condition => 'passes(id) and cardinality(tags) > 0', live => true)`)
			db.As(db.NewRole("intruder", "")).Exec(`create sequence borrowed;
				create function public.cardinality(text[]) returns int language sql return nextval('borrowed');
				create function public.concat(int) returns text language sql return nextval('borrowed')`)
			expectSent(t, db, "insert into items values (1, '{a}')", `t INSERT {"id": 1, "tags": ["a"]}`)
			require.Contains(t, pgtest.Value[string](db, "select page from realtime._read_rows('t', true, 'items', null, 10)"), `"tags":[["a"]]`)
			require.False(t, pgtest.Value[bool](db, "select is_called from borrowed"))
		})
	}
}

func TestAConditionKeepsThePathThatItsFunctionsNeed(t *testing.T) {
	t.Parallel()
	for _, function := range []string{"is_listed", "wrapped"} {
		db := pgtest.New(t)
		db.Exec(`create table items (id int); create table listed as select 1 as id;
			create function is_listed(n int) returns boolean language sql as 'select n in (table listed)';
			create function wrapped(n int) returns boolean language sql return is_listed(n);
			select realtime.watch('items', 't', condition => '` + function + `(id)')`)
		expectSent(t, db, "insert into items values (1), (2)", `t INSERT {"id": 1}`)
	}
}

func TestAConditionThatNeedsAnOpenSchemaOnItsPathIsRefused(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`grant create on schema public to public; create table items (id int);
		create function passes(n int) returns boolean language plpgsql as 'begin return n > 0; end'`)
	const watch = "select realtime.watch('items', 't', condition => 'passes(id)')"
	require.ErrorContains(t, db.Try(watch), "other roles may create functions in schema public")
	db.Exec("revoke create on schema public from public;" + watch)
}
