package server_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestAWriteThatOutlastsItsPauseIsToldOf(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable)
	s := follow(t, node, "", notes)
	for _, table := range []string{"'notes'", "null"} {
		db.Exec("select realtime.pause(" + table + ")")
		commit := db.Begin("insert into notes values (0); delete from notes")
		db.Exec("select realtime.unpause(" + table + ")")
		expectRejoin(t, s, "MessagesMissed")

		early := follow(t, node, "", notes)
		db.Exec("insert into notes values (1)")
		expectIDs(t, early, 1)
		commit()
		// A join does at once what a node otherwise does every 10 seconds.
		s = follow(t, node, "", notes)
		expectRejoin(t, early, "MessagesMissed")
		db.Exec("insert into notes values (2)")
		expectIDs(t, s, 2)
		db.Exec("delete from notes")
		s.Expect("postgres_changes")
		s.Expect("postgres_changes")
	}
}

func TestAValueIsNeverShownUnderAnotherColumnsName(t *testing.T) {
	db, node := start(t)
	db.Exec(`create table people (id int, name text, secret text); grant select (id, name) on people to anon;
		select realtime.enable_changes('people')`)
	for _, alter := range []string{
		"alter table people rename name to spare; alter table people rename secret to name; alter table people rename spare to secret",
		"alter table people drop name, add name text; grant select (name) on people to anon",
	} {
		sockets := []*apptest.Socket{follow(t, node, "", object{"table": "people"}), follow(t, node, "", object{})}
		db.Exec("insert into people values (1); alter table people add if not exists extra int")
		for _, s := range sockets {
			expectIDs(t, s, 1)
		}
		db.Exec("insert into people values (2, 'shown', 'hush');" + alter)
		for _, s := range sockets {
			expectRejoin(t, s, "MessagesMissed")
		}
	}
}

// A node cuts images down to the columns that the policies used when it described the table, and trusts only those policies.
func TestPoliciesThatChangedSinceTheirTableWasDescribedAreNotChecked(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(notesTable + ownNotes)
	const check = `select (realtime._check_rows('notes'::regclass, 'authenticated', 'public', '{owner}', array['{"owner": "ann"}'::jsonb],
		'{null}', null, '{"{}"}', '{ann}', '{"{}"}', policies => array(select jsonb_array_elements_text($1::text::jsonb))))[1]`
	const describe = "select realtime._describe_captured('public.notes', 'authenticated') #>> '{policies,digests}'"
	const changed = "!40001 the policies changed during the check"
	for _, widen := range []string{
		"alter policy own on notes using (owner is not null)", "create policy every on notes using (true)", "alter table notes disable row level security",
	} {
		digests := pgtest.Value[string](db, describe)
		require.Equal(t, "1", pgtest.Value[string](db, check, digests))
		db.Exec(widen)
		require.Equal(t, changed, pgtest.Value[string](db, check, digests), widen)
	}
	db.Exec("alter table notes enable row level security; alter policy own on notes using (body is distinct from 'hush')")
	require.Equal(t, changed, pgtest.Value[string](db, check, pgtest.Value[string](db, describe)))
}
