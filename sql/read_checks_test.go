package sql_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

const storedBytes = `select sum(pg_relation_size(relid))::int from pg_partition_tree('realtime.messages')`

func TestReadChecksStoreNothing(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table secrets (topic text);
		create policy reads on realtime.messages for select to anon using (realtime.topic()::int = 1);
		create policy closed on realtime.messages as restrictive for select using (topic <> '01');
		create policy unreadable on realtime.messages for select to authenticated using (topic in (select topic from secrets));
		create policy writes on realtime.messages for insert with check (1 / length(coalesce(event, '')) = 1)`)
	for _, check := range []struct{ role, topic, verdict string }{
		{"anon", "1", "allowed"}, {"anon", "2", "denied"}, {"anon", "01", "denied"}, {"anon", "x", "22P02"},
		{"authenticated", "1", "42501"}, {"service_role", "1", "allowed"},
	} {
		verdict, _, _ := strings.Cut(pgtest.Value[string](db, checkPolicy(check.role, check.topic, false)), " ")
		require.Equal(t, check.verdict, verdict, check)
	}
	require.Zero(t, pgtest.Value[int](db, storedBytes))
}

func TestWhatConcernsOnlyInsertsDecidesNoRead(t *testing.T) {
	t.Parallel()
	for name, obstacle := range map[string]string{
		"a restrictive policy": "create policy o on realtime.messages as restrictive for insert with check (false)",
		"a hidden table":       "create table t (a text); create policy o on realtime.messages for insert with check (topic in (select a from t))",
		"an error in planning": `create table t (a int primary key); insert into t select generate_series(1, 100); analyze t; grant select on t to anon;
			create policy o on realtime.messages for insert with check (exists (select from t where a = realtime.topic()::int))`,
		"a trigger": `create function f() returns trigger language plpgsql as $$ begin assert current_user <> 'anon'; return new; end $$;
			create trigger o before insert on realtime.messages for each row execute function f()`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := pgtest.New(t)
			db.Exec("create policy reads on realtime.messages for select using (topic = 'open');" + obstacle)
			require.Equal(t, []string{"allowed", "allowed", "denied", "allowed"}, pgtest.Value[[]string](db, `
				select realtime._check_policies('{service_role,anon,anon,anon}', array_fill('{}'::text, '{4}'), array_fill(''::text, '{4}'),
					array_fill('{}'::text, '{4}'), '{any,open,closed,open}', array_fill('broadcast'::text, '{4}'), '{f,f,f,f}')`))
		})
	}
}

func TestAReadRunsNoRestrictiveInsertPolicy(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create sequence runs; grant usage on runs to anon;
		create policy reads on realtime.messages for select using (true);
		create policy counts on realtime.messages as restrictive for insert with check (nextval('runs') > 0)`)
	require.Equal(t, "allowed", pgtest.Value[string](db, checkPolicy("anon", "a", false)))
	require.False(t, pgtest.Value[bool](db, "select is_called from runs"))
}
