package sql_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
	"pgcast/sql"
)

// forAll runs a statement for each of the schema's relations of some kinds.
func forAll(kinds, statement string) string {
	return `do $$ declare r text; begin
		for r in select 'realtime.' || relname from pg_class where relnamespace = 'realtime'::regnamespace and relkind = any ('{` + kinds + `}') loop
			execute format('` + statement + `', r);
		end loop; end $$`
}

// structure leaves out the daily partitions, which upkeep makes.
func structure(t *testing.T, db *pgtest.DB) string {
	return pgDump(t, db, "--schema-only", "--exclude-table=realtime.*_2*")
}

func TestAnInstallMendsWhatANodeRefuses(t *testing.T) {
	t.Parallel()
	want := structure(t, pgtest.New(t))
	for name, c := range map[string]struct{ damage, refusal string }{
		"every table emptied":  {forAll("r", "truncate %s restart identity cascade"), "is empty"},
		"every table dropped":  {forAll("r,p", "drop table if exists %s cascade"), "run `pgcast migrate`"},
		"the sequence dropped": {"drop sequence realtime.message_seq cascade", "run `pgcast migrate`"},
		"one table dropped":    {"drop table realtime.webhook_queues cascade", "is missing"},
		"an index dropped":     {"drop index realtime.messages_xid_seq", "index realtime.messages_xid_seq is missing"},
		"the default dropped":  {"drop table realtime.messages_default", "table realtime.messages_default is missing"},
		"a policy dropped":     {"drop policy _pgcast_topic on realtime.messages", "policy _pgcast_topic on realtime.messages is missing"},
		"a function dropped":   {"drop function realtime._next_seq cascade", "function realtime._next_seq() is missing"},
		"a function changed": {"create or replace function realtime._bus_expire() returns void language plpgsql as 'begin end'",
			"function realtime._bus_expire() has been changed"},
		"another build":  {"select realtime._record_install('other', '{send}')", "another build"},
		"an older build": {"drop function realtime._install_problem", "lacks functions of this build"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			require.NoError(t, sql.Check(t.Context(), db.Pool))
			db.Exec("select realtime.send('{}', 'before', 't'), realtime.add_webhook('t', 'https://example.com')")
			db.Exec(c.damage)
			err := sql.Check(t.Context(), db.Pool)
			require.ErrorContains(t, err, c.refusal)
			require.ErrorContains(t, err, "run `pgcast migrate`")

			// The two ways to install take turns.
			if len(name)%2 == 0 {
				db.Install()
			} else {
				db.Exec(sql.Script(sql.Options{}))
			}
			require.NoError(t, sql.Check(t.Context(), db.Pool))
			require.Equal(t, want, structure(t, db))
			db.Exec("select realtime.send('{}', 'after', 't')")
			require.Equal(t, "after", pgtest.Value[string](db, "select event from realtime.messages order by seq desc limit 1"))
			require.True(t, pgtest.Value[bool](db, "select (select count(*) from realtime.webhooks) = count(*) from realtime.webhook_endpoints"))
		})
	}
}

func TestADumpOfTheStructureAloneBecomesAnInstall(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	output, err := psql(db, pgDump(t, pgtest.New(t), "--schema-only", "--no-privileges"))
	require.NoError(t, err, output)
	require.ErrorContains(t, sql.Check(t.Context(), db.Pool), "run `pgcast migrate`")
	db.Install()
	require.NoError(t, sql.Check(t.Context(), db.Pool))
	require.Equal(t, structure(t, pgtest.New(t)), structure(t, db))
}

func TestTheOwnersObjectsInTheSchemaAreNotPgcasts(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create function realtime.mine() returns int language sql return 1; create table realtime.notes (id int); create policy mine on realtime.messages using (true)")
	db.Install()
	db.Exec("drop function realtime.mine; drop table realtime.notes; drop policy mine on realtime.messages")
	require.NoError(t, sql.Check(t.Context(), db.Pool))
}

func TestARetentionThatNoDateCanHoldIsRefused(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for _, column := range []string{"retention", "webhook_retention", "webhook_log_retention"} {
		for _, value := range []string{"9999 years", "9999 years -3599000 days"} {
			require.Equal(t, column+"_is_at_most_100_years", postgresError(t, db.Try("update realtime.settings set "+column+" = '"+value+"'")).ConstraintName)
		}
		db.Exec("update realtime.settings set " + column + " = '100 years'")
	}
	db.Exec("select realtime.upkeep(), realtime._tidy_webhooks() from realtime.status")
}

func TestAnInstallWorksInAnyEncoding(t *testing.T) {
	t.Parallel()
	require.NotRegexp(t, `[^[:ascii:]]`, sql.Script(sql.Options{})+sql.UninstallScript())
	admin := pgtest.Empty(t)
	for _, encoding := range []string{"latin1", "win1252", "sql_ascii"} {
		name := admin.Name + encoding
		admin.Exec("create database " + name + " template template0 locale 'C' locale_provider libc encoding " + encoding)
		require.NoError(t, sql.Check(t.Context(), pgtest.Open(t, admin.Server, name).Install().Pool), encoding)
	}
}

func TestANodeNamesTheFixForARestoreWithoutPrivileges(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	output, err := psql(db, pgDump(t, pgtest.New(t), "--no-privileges"))
	require.NoError(t, err, output)
	node := db.As(db.NewRole("node", "in role pgcast_bridge"))
	require.ErrorContains(t, sql.Check(t.Context(), node.Pool), "run `pgcast migrate`")
	db.Install()
	require.NoError(t, sql.Check(t.Context(), node.Pool))
}

func TestUninstallRemovesWhatADroppedSchemaLeft(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create table items (id int); select realtime.watch('items'), realtime.enable_changes('items'); drop schema realtime cascade")
	db.Exec(sql.UninstallScript())
	require.Empty(t, pgtest.Value[[]string](db, "select array(select tgname from pg_trigger union all select pubname from pg_publication)"))
}
