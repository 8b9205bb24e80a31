package server_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

const sharedDocs = `create table docs (id int primary key, team int, body text);
	create table members (subject text, team int); create table bans (subject text, team int); create table gate as select;
	create view memberships as select * from members;
	create schema app; create table app.members (like members);
	create function is_member(int) returns bool language plpgsql stable security definer as $$ begin
		return exists (select from public.members where team = $1 and subject = realtime.subject()); end $$;
	grant usage on schema app to authenticated; grant select on docs, members, bans, gate, memberships, app.members to authenticated;
	alter table docs enable row level security; alter publication supabase_realtime add table docs;
	alter table members enable row level security; create policy own on members using (subject = realtime.subject());
	create policy gated on docs as restrictive using (exists (select from gate));`

const (
	ofMembers = "exists (select from members m where m.team = docs.team and subject = (select realtime.subject()))"
	joinTeam  = "insert into members values ('ann', 1)"
)

// whileBehind commits each statement by itself, while the node cannot check the rows of docs.
func whileBehind(db *pgtest.DB, statements ...string) {
	release := db.Begin("lock table gate")
	for _, statement := range statements {
		db.Exec(statement)
	}
	release()
}

func TestANewReaderNeverGetsAVersionThatWasReplacedBeforeItsAccess(t *testing.T) {
	const ban, unban = "insert into bans values ('ann', 1);", "delete from bans"
	for name, c := range map[string]struct{ policy, before, grant string }{
		"a subquery":           {ofMembers, "", joinTeam},
		"an updated row":       {ofMembers, "insert into members values ('ann', 2)", "update members set team = 1"},
		"a function":           {"is_member(team)", "", joinTeam},
		"a view":               {"team in (select team from memberships)", "", joinTeam},
		"a table off the path": {"team in (select team from app.members)", "", "insert into app.members values ('ann', 1)"},
		"a ban":                {"not exists (select from bans where team = docs.team)", ban, unban},
		"a comparison":         {"exists (select from bans where team = docs.team) = false", ban, unban},
		"a count":              {"0 in (select count(*) from bans where team = docs.team)", ban, unban},
		"an outer join":        {"exists (select from members m left join bans b using (team) where m.team = docs.team and b is null)", ban + joinTeam, unban},
		"the first of a list":  {"team in (select team from members order by team limit 1)", joinTeam + ", ('ann', 0)", "delete from members where team = 0"},
		"another policy":       {ofMembers, ban + joinTeam + "; alter policy own on members using (not exists (select from bans))", unban},
	} {
		t.Run(name, func(t *testing.T) {
			db, node := start(t)
			db.Exec(sharedDocs + "create policy p on docs using (" + c.policy + ");" + c.before)
			s := follow(t, node, apptest.Token(t, "ann"), object{"table": "docs"})
			whileBehind(db, "insert into docs values (1, 1, 'hush'), (2, 1, 'hush')", "update docs set body = 'hush, too'",
				"update docs set body = 'redacted' where id = 1", "delete from docs where id = 2", c.grant)
			const redacted = `{"id":1,"team":1,"body":"redacted"}`
			expectChanges(t, s, `INSERT `+redacted, `UPDATE {"id":1}`+redacted, `UPDATE {"id":1}`+redacted, `DELETE {"id":2}`)
		})
	}
}

func TestAGrantThatCommitsLateGivesNoEarlierVersion(t *testing.T) {
	db, node := start(t)
	db.Exec(sharedDocs + "create policy p on docs using (" + ofMembers + ")")
	grant := db.Begin(joinTeam)
	s := follow(t, node, apptest.Token(t, "ann"), object{"table": "docs"})
	release := db.Begin("lock table gate")
	db.Exec("insert into docs values (1, 1, 'hush')")
	db.Exec("update docs set body = 'redacted'")
	grant()
	release()
	expectChanges(t, s, `INSERT {"id":1,"team":1,"body":"redacted"}`)
}

func TestAVersionThatWasReplacedBeyondItsBatchIsNotSent(t *testing.T) {
	db, node := start(t)
	db.Exec(sharedDocs + "create policy p on docs using (is_member(team))")
	s := follow(t, node, apptest.Token(t, "ann"), object{"table": "docs"})
	db.Exec(`insert into docs values (1, 1, 'hush'), (2, 1, 'hush'), (3, 1, 'hush'); insert into docs select generate_series(10, 2500), 0;
		update docs set team = id, body = 'redacted' where id < 10; insert into members values ('ann', 1), ('ann', 2)`)
	expectChanges(t, s, `INSERT {"id":1,"team":1,"body":"redacted"}`, `INSERT {"id":2,"team":2,"body":"redacted"}`, `UPDATE {"id":1}{"id":1,"team":1,"body":"redacted"}`)
}

func TestAVersionThatMayHaveBeenReplacedUnseenIsNotSent(t *testing.T) {
	db, node := start(t)
	db.Exec(sharedDocs + "create policy p on docs using (is_member(team))")
	const filler = "insert into docs select generate_series(10, 2500), 0;"
	for _, unseen := range []string{"truncate docs;", "select realtime.pause('docs'); delete from docs;"} {
		s := follow(t, node, apptest.Token(t, "ann"), object{"table": "docs"})
		db.Exec("insert into docs values (1, 1, 'hush');" + filler + unseen + joinTeam)
		expectRejoin(t, s, "MessagesMissed")
	}
}

func TestATableWithNoKeyGivesNoReplacedVersion(t *testing.T) {
	db, node := start(t)
	db.Exec(sharedDocs + "create policy p on docs using (is_member(team)); alter table docs drop constraint docs_pkey")
	s := follow(t, node, apptest.Token(t, "ann"), object{"table": "docs"})
	db.Exec("insert into docs values (1, 1, 'hush'); update docs set body = 'redacted';" + joinTeam)
	expectChanges(t, s, `UPDATE {}{"id":1,"team":1,"body":"redacted"}`)
}

func TestAMemberOfLongStandingGetsEveryVersion(t *testing.T) {
	for _, policy := range []string{ofMembers, "body is null or team in (select m.team from members m join members n using (subject) where m.subject is not null)"} {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			// An open transaction of any database makes later rows count as new, so this takes a server of its own.
			db := pgtest.Cluster(t, nil).Install()
			db.Exec(sharedDocs + "create policy p on docs using (" + policy + ");" + joinTeam)
			s := follow(t, apptest.Serve(t, db), apptest.Token(t, "ann"), object{"table": "docs"})
			whileBehind(db, "insert into docs values (1, 1, 'v0')", "update docs set body = 'v1'", "insert into members values ('bob', 1), ('ann', 2)",
				"update docs set body = 'v2'; update docs set body = 'v3'", "delete from docs")
			expectChanges(t, s, `INSERT {"id":1,"team":1,"body":"v0"}`)
			for version := 1; version <= 3; version++ {
				expectChanges(t, s, fmt.Sprintf(`UPDATE {"id":1}{"id":1,"team":1,"body":"v%d"}`, version))
			}
			expectChanges(t, s, `DELETE {"id":1}`)
		})
	}
}

func TestAChannelThatKeepsRowsIsToldOfOneThatLeavesItsFilter(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + ownNotes + "insert into notes values (1, 'ann', 'open'), (2, 'bob', 'open')")
	ann := apptest.Token(t, "ann")
	var keepers, listeners []*apptest.Socket
	for _, filter := range []string{"body=eq.open", "body=like.o%", "owner=eq.ann,body=neq.closed"} {
		updates := object{"table": "notes", "event": "UPDATE", "filter": filter}
		keepers = append(keepers, follow(t, node, ann, object{"table": "notes", "filter": filter}), follow(t, node, ann, updates, object{"table": "notes", "event": "DELETE"}))
		listeners = append(listeners, follow(t, node, ann, updates))
	}
	db.Exec("update notes set owner = 'ann', body = 'closed'; update notes set body = 'closed'; update notes set body = 'open' where id = 2")
	const reopened = `UPDATE {"id":2,"owner":"ann","body":"closed"}{"id":2,"owner":"ann","body":"open"}`
	for _, s := range keepers {
		expectChanges(t, s, `UPDATE {"id":1,"owner":"ann","body":"open"}{"id":1,"owner":"ann","body":"closed"}`, reopened)
	}
	for _, s := range listeners {
		expectChanges(t, s, reopened)
	}
}

func TestARowThatLeavesAFilterAndThenGoesIsDeletedForIt(t *testing.T) {
	db, node := start(t)
	db.Exec(sharedDocs + "create policy p on docs using (is_member(team)); insert into docs values (1, 1, 'open'), (2, 1, 'open');" + joinTeam)
	ann := apptest.Token(t, "ann")
	lookedUp, tested := follow(t, node, ann, object{"table": "docs", "filter": "body=eq.open"}), follow(t, node, ann, object{"table": "docs", "filter": "body=like.o%"})
	db.Exec("update docs set body = 'closed' where id = 1; update docs set body = body; delete from docs; insert into docs values (3, 1, 'open')")
	for _, s := range []*apptest.Socket{lookedUp, tested} {
		expectChanges(t, s, `DELETE {"id":1}`, `DELETE {"id":2}`, `INSERT {"id":3,"team":1,"body":"open"}`)
	}
}

func TestEventsUnderALookupGiveTheRowsOfATableAndOfAFilter(t *testing.T) {
	db, node := start(t)
	db.Exec(fmt.Sprintf(foldSchema, "") + `create function allows(room int) returns bool language plpgsql stable as 'begin return true; end';
		alter table tasks enable row level security; create policy p on tasks using (allows(room))`)
	mirrors := map[string]*mirror{"": {room: -1}, "room=eq.1": {room: -1}, "room=gt.0,room=lt.2": {room: -1}}
	for filter, m := range mirrors {
		m.socket, m.rows = follow(t, node, "", object{"table": "tasks", "filter": filter}), map[int64]any{}
	}
	random := rand.New(rand.NewPCG(1, 61))
	for round := range int64(25) {
		writeAtRandom(t, db, random, "")
		db.Exec("insert into tasks (id, room) values ($1, 1)", 1000+round)
		for filter, m := range mirrors {
			require.True(t, m.applyUntil(1000+round), "round %d: %q was told to reload", round, filter)
			want := m.table(db)
			if filter != "" {
				// The client applies its filter to what it gets, and drops the rows that have left it.
				maps.DeleteFunc(m.rows, func(_ int64, row any) bool { return row.(object)["room"] != 1.0 })
				want = (&mirror{room: 1}).table(db)
			}
			require.Equal(t, want, m.rows, "round %d, %q", round, filter)
		}
	}
}

func TestAWiderGrantOrPolicyGivesNoEarlierVersion(t *testing.T) {
	const secured = "alter table notes enable row level security; create policy p on notes using "
	for before, widen := range map[string]string{
		secured + "(false)":      "alter policy p on notes using (true)",
		secured + "(owner = '')": "alter table notes disable row level security",
		secured + "(true); create policy q on notes as restrictive using (false)":     "drop policy q on notes",
		"revoke select on notes from anon; grant select (id, owner) on notes to anon": "grant select (body) on notes to anon",
		secured + "(false); create policy q on notes to editors using (true)":         "grant editors to anon",
	} {
		t.Run(widen, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			reader := db.NewRole("reader", "")
			node := apptest.Serve(t, db, "PGCAST_JWT_ROLES="+reader)
			// Memberships hold for the whole server, so the test must not change those of anon.
			ownRoles := strings.NewReplacer("editors", db.NewRole("editors", ""), "anon", reader)
			db.Exec(ownRoles.Replace(notesTable + "alter table notes replica identity full; grant anon to pgcast_bridge;" + before))
			token := apptest.Token(t, "ann", object{"role": reader})
			named, wild := follow(t, node, token, notes), follow(t, node, token, object{})
			db.Exec("insert into notes values (1, 'ann', 'hush'); update notes set body = 'redacted';" + ownRoles.Replace(widen))
			const redacted = `{"id":1,"owner":"ann","body":"redacted"}`
			expectChanges(t, named, `INSERT `+redacted, `UPDATE {"id":1}`+redacted)
			expectChanges(t, wild, `INSERT `+redacted, `UPDATE {"id":1}`+redacted)
			pgtest.Until(t, "later changes have their old values again", func() bool {
				db.Exec("update notes set owner = owner")
				return named.Expect("postgres_changes").Get("data.old_record") == redacted
			})
		})
	}
}

func TestNeitherSigningInNorAnotherRolesAccessCostsAVersion(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + ownNotes)
	s := follow(t, node, "", notes)
	s.Push("db", "access_token", object{"access_token": apptest.Token(t, "ann")})
	expectSubscribed(t, s)
	db.Exec(fmt.Sprintf(`grant select on notes to %[1]s; create policy other on notes to %[1]s using (true);
		insert into notes values (1, 'ann', 'v0'); update notes set body = 'v1'`, db.NewRole("reader", "")))
	expectChanges(t, s, `INSERT {"id":1,"owner":"ann","body":"v0"}`, `UPDATE {"id":1,"owner":"ann","body":"v0"}{"id":1,"owner":"ann","body":"v1"}`)
}
