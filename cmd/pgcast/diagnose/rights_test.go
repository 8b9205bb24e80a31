package diagnose_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/cmd/pgcast/diagnose"
	"pgcast/internal/pgtest"
)

func TestDoctorFindsWhatLetsOneRoleActAsAnother(t *testing.T) {
	t.Parallel()
	const sends = " returns trigger language plpgsql security definer as $$ begin perform realtime.send('{}', 'e', 't'); return null; end $$;"
	const closed = "revoke execute on function announce from public;"
	for name, c := range map[string]struct{ setup, code, says string }{
		"no path":         {"create function announce()" + sends + closed, "definers", "set search_path = public, pg_temp;"},
		"an empty path":   {"create function announce()" + sends + closed + "alter function announce set search_path = ''", "definers", "= pg_catalog, pg_temp;"},
		"pg_temp first":   {"create function announce()" + sends + closed + "alter function announce set search_path = pg_temp, app", "definers", "= app, pg_temp;"},
		"an open trigger": {"create function announce()" + sends + "alter function announce set search_path = app, pg_temp", "definers", "attach it"},
		"a policy's helper": {`create function allowed() returns boolean language sql security definer as 'select true';
			create policy p on realtime.messages using (allowed())`, "definers", "allowed()"},
		"no temporary objects":   {"do $$ begin execute format('revoke temporary on database %I from public', current_database()); end $$", "sandbox", "anon"},
		"an old function in use": {`create function realtime.ring() returns int language sql return 1; create view mine as select realtime.ring()`, "leftovers", "view "},
	} {
		t.Run(name, func(t *testing.T) {
			var db *pgtest.DB
			if c.code == "sandbox" {
				db = pgtest.Cluster(t, nil).Install() // The finding lists the server's roles, to which other tests add.
			} else {
				db = pgtest.New(t)
			}
			installation := diagnose.Installation{DatabaseURL: asNode(db).URL}
			db.Exec(c.setup)
			finding := problem(t, doctor(t, installation), c.code, diagnose.Warning, c.says)
			if c.code != "leftovers" {
				follow(t, db, finding)
				require.Empty(t, problems(t, doctor(t, installation)))
			}
		})
	}
}

func TestDoctorFindsDatabasesThatReachEachOthersMessages(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, nil).Install()
	ours := db.NewRole("ours", "in role pgcast_bridge")
	check := func() diagnose.Finding {
		findings := doctor(t, diagnose.Installation{DatabaseURL: db.As(ours).URL}).Findings
		return findings[slices.IndexFunc(findings, func(f diagnose.Finding) bool { return f.Code == "shared_roles" })]
	}
	theirs := db.NewRole("theirs", "in role pgcast_bridge")
	db.Exec("create database other")
	require.Equal(t, diagnose.OK, check().Level, "it has no pgcast")

	pgtest.Open(t, db.Server, "other").Install()
	db.Exec("revoke connect on database other from public; grant connect on database other to " + theirs + "; grant connect on database postgres to " + ours)
	finding := check()
	require.Equal(t, diagnose.Warning, finding.Level)
	require.Contains(t, finding.Summary, "in other")
	require.Contains(t, finding.Summary, ": "+theirs+".")
	follow(t, db, finding)
	require.Equal(t, diagnose.OK, check().Level)
}

func TestDoctorSaysWhatUpkeepCannotDo(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("select realtime._add_day('messages', current_date - 9)")
	db.Begin("select realtime.send('{}', 'e', 't')")
	db.Exec(`select realtime._upkeep_step(false); update realtime.upkeep_waits set since = now() - interval '2 hours'; select realtime._upkeep_step(false)`)
	problem(t, doctor(t, diagnose.Installation{DatabaseURL: asNode(db).URL}), "partitions", diagnose.Warning, "unable to drop an empty day of realtime.messages for 2h")
	require.True(t, pgtest.Value[bool](db, "select retention_overdue from realtime.status"))
}
