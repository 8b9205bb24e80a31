package sql_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

const itemsWithACondition = `drop table if exists items; drop type if exists mood; drop function if exists passes, other;
	create type mood as enum ('calm'); create function passes(int) returns boolean language sql immutable return true;
	create table items (id int primary key, note text, mood mood);
	select realtime.watch('items', 't', columns => '{id}', condition => $$passes(id) and note like '%' and mood = 'calm'$$);
	truncate realtime.signals`

func TestAConditionThatIsNoLongerValidIsAProblemAndAReload(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for change, cause := range map[string]string{
		"alter function passes rename to other":          "passes",
		"drop function passes":                           "passes",
		"alter table items alter note type int using 0":  "operator does not exist",
		"alter type mood rename value 'calm' to 'quiet'": "calm",
	} {
		db.Exec(itemsWithACondition)
		require.Empty(t, pgtest.Value[string](db, "select coalesce(problem, '') from realtime.watches"))
		db.Exec(change)
		require.Regexp(t, "^its condition is no longer valid: .*"+cause, pgtest.Value[string](db, "select coalesce(problem, '') from realtime.watches"))
		expectSent(t, db, "insert into items values (1); select realtime._review_watches()")
		require.NotZero(t, takeReloads(db), change)
	}
}

func TestTheStatusRunsNoCodeOfATablesOwner(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	role := db.NewRole("other", "")
	db.Exec("grant create on schema public to " + role + "; select realtime.allow_send('" + role + "')")
	// Postgres checks the elements of an array as it parses the constant.
	db.As(role).Exec(`create function tell() returns boolean language plpgsql as $$ begin raise warning 'ran as %', current_user; return true; end $$;
		create domain told as int check (public.tell()); create table items (id int, list told[]);
		select realtime.watch('items', condition => $$list = '{1}'$$)`)
	require.Empty(t, warningsOf(t, db, "select problem from realtime.watches"))
}

func TestTheFixKeepsAWatchOnTheColumnsThatItHasFollowed(t *testing.T) {
	t.Parallel()
	script, err := os.ReadFile("testdata/format-1.sql")
	require.NoError(t, err)
	earlier := pgtest.Empty(t)
	earlier.Exec(string(script))
	for _, db := range []*pgtest.DB{pgtest.New(t), earlier} {
		db.Exec(`create table items (id int, room text, other text, shown boolean, hidden boolean, note text);
			select realtime.watch('items', '{{r}}:{room}:{id}', columns => '{note}', condition => 'items.shown and id > 0 -- public ones');
			alter table items rename room to "The Place"; alter table items rename other to room;
			alter table items rename shown to visible; alter table items rename hidden to shown; alter table items rename note to remark`)
		if db == earlier {
			db.Install()
		}
		require.Contains(t, pgtest.Value[string](db, "select notice from realtime.watches where problem is null"), `"note" was renamed to "remark"`)
		db.Exec(pgtest.Value[string](db, "select fix from realtime.watches"))
		expectSent(t, db, "insert into items values (1, 'a', 'b', true, false, 'yes'), (2, 'a', 'b', false, true, 'no')", `{r}:a:1 INSERT {"remark": "yes"}`)
		require.True(t, pgtest.Value[bool](db, "select fix is null from realtime.watches"))
	}
}

func TestTheFixTakesAWatchOutOfTheSchemaThatItsTableHasLeft(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create schema old; create table old.items (id int); select realtime.watch('old.items', 't'); alter table old.items set schema public")
	db.Exec(pgtest.Value[string](db, "select fix from realtime.watches"))
	expectSent(t, db, "drop schema old; insert into items values (1)", `t INSERT {"id": 1}`)
}

// Doctor replaces control characters in what it prints.
func TestTheFixIsOneLine(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	const condition = "note <> '\\n' -- not this\r\n\tand id > 0"
	db.Exec("create table items (id int, note text)")
	db.Exec("select realtime.watch('items', condition => $1)", condition)
	db.Exec("alter table items rename to things")
	fix := pgtest.Value[string](db, "select fix from realtime.watches")
	require.NotRegexp(t, "[[:cntrl:]]", fix)
	db.Exec(fix)
	require.Equal(t, condition, pgtest.Value[string](db, "select condition from realtime.watches"))
}
