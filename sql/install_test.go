package sql_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"pgcast/internal/pgtest"
	"pgcast/sql"
)

func migrate(t *testing.T, db *pgtest.DB, owner string) ([]*pgconn.Notice, error) {
	t.Helper()
	config, err := pgx.ParseConfig(db.URL)
	require.NoError(t, err)
	return sql.Install(t.Context(), config, sql.Options{Owner: owner})
}

func psql(db *pgtest.DB, script string, flags ...string) (string, error) {
	command := exec.Command(db.Server.Program("psql"), append(flags, "-Xq", "-v", "ON_ERROR_STOP=1", db.URL)...)
	command.Stdin = strings.NewReader(script)
	output, err := command.CombinedOutput()
	return string(output), err
}

func pgDump(t *testing.T, db *pgtest.DB, flags ...string) string {
	t.Helper()
	output, err := exec.Command(db.Server.Program("pg_dump"), append(flags, db.URL)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return regexp.MustCompile(`(?m)^\\(un)?restrict .*$`).ReplaceAllString(string(output), "")
}

func postgresError(t *testing.T, err error) *pgconn.PgError {
	t.Helper()
	var failure *pgconn.PgError
	require.ErrorAs(t, err, &failure)
	return failure
}

// ownedDatabase returns a new database of the server as its owner sees it.
func ownedDatabase(t *testing.T, admin *pgtest.DB, name, owner string) *pgtest.DB {
	t.Helper()
	admin.Exec("create database " + name + " owner " + owner)
	return pgtest.Open(t, admin.Server, name).As(owner)
}

func TestMigrateAndTheScriptGiveTheSameSchema(t *testing.T) {
	t.Parallel()
	migrated, scripted := emptyForADay(t), pgtest.Empty(t)
	owner := migrated.NewRole("owner", "")
	_, err := migrate(t, migrated, owner)
	require.NoError(t, err)
	output, err := psql(scripted, sql.Script(sql.Options{Owner: owner}))
	require.NoError(t, err, output)
	want := pgDump(t, migrated, "--schema-only")
	require.Equal(t, want, pgDump(t, scripted, "--schema-only"))
	require.NotContains(t, want, "OWNER TO postgres")

	// Each can follow the other, and the script leaves its caller's transaction as it was.
	_, err = migrate(t, scripted, "")
	require.NoError(t, err)
	output, err = psql(migrated, sql.Script(sql.Options{})+sql.Script(sql.Options{Owner: owner})+"select current_user, current_setting('search_path');", "--single-transaction", "-At")
	require.NoError(t, err, output)
	require.Contains(t, output, `postgres|"$user", public`)
	require.Equal(t, want, pgDump(t, migrated, "--schema-only"))
	require.Equal(t, want, pgDump(t, scripted, "--schema-only"))
	require.NotRegexp(t, `(?m)^\s*\\|\+goose`, sql.Script(sql.Options{Owner: owner}))
}

func TestInstallsCanRunAtOnceAndBesideAnOpenSender(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	together := func() {
		var installs errgroup.Group
		for range 2 {
			installs.Go(func() error { _, err := migrate(t, db, ""); return err })
			installs.Go(func() error { return db.Try(sql.Script(sql.Options{})) })
		}
		require.NoError(t, installs.Wait())
	}
	together()
	commit := db.Begin("select realtime.send('{}', 'e', 't')")
	together()
	commit()
	require.Equal(t, 1, pgtest.Value[int](db, "select count(*) from realtime.messages"))
}

func TestLifeCycleAsAPlainOwner(t *testing.T) {
	t.Parallel()
	for name, attributes := range map[string]string{"with CREATEROLE": "createrole", "without": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			admin := pgtest.Cluster(t, nil)
			owner := admin.NewRole("owner", attributes)
			db := ownedDatabase(t, admin, "app", owner)

			warnings, err := migrate(t, db, "")
			require.NoError(t, err)
			db.Exec("select realtime.send('{}', 'e', 't')")
			if attributes == "" {
				require.Len(t, warnings, 1)
				_, statements, _ := strings.Cut(warnings[0].Hint, "\n")
				output, err := psql(db, sql.Script(sql.Options{}))
				require.NoError(t, err)
				require.Contains(t, output, statements)
				admin.Exec(statements)
			} else {
				require.Empty(t, warnings)
			}
			warnings, err = migrate(t, db, "")
			require.NoError(t, err)
			require.Empty(t, warnings)
			db.Exec("create policy reads on realtime.messages for select to authenticated using (auth.role() = 'authenticated')")

			restored := ownedDatabase(t, admin, "restored", owner)
			output, err := psql(restored, pgDump(t, db))
			require.NoError(t, err, output)
			restored.Exec("select realtime.send('{}', 'e', 't')")
			require.Equal(t, []int{1, 2}, pgtest.Value[[]int](restored, "select array_agg(seq order by seq) from realtime.messages"))
			require.Equal(t, "allowed", pgtest.Value[string](restored, checkPolicy("authenticated", "t", false)))

			for range 2 {
				db.Exec(sql.UninstallScript())
			}
			require.False(t, pgtest.Value[bool](db, "select to_regnamespace('realtime') is not null"))
			db.Install()
		})
	}
}

func TestUninstallRefusesWhileTheSchemaIsUsed(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create function announce() returns trigger language plpgsql as $$ begin perform realtime.send('{}', 'e', 't'); end $$;
		create view recent as select topic from realtime.messages;
		create table rooms (name text);
		create policy by_topic on rooms using (name = realtime.topic())`)
	message := postgresError(t, db.Try(sql.UninstallScript())).Message
	for _, user := range []string{"announce()", "recent", "by_topic"} {
		require.Contains(t, message, user)
	}
	db.Exec("drop function announce; drop view recent; drop table rooms")
	db.Exec(sql.UninstallScript())
}

func TestInstallRefusesAndTouchesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		installed           bool
		before, owner, want string
	}{
		"a foreign schema": {before: "create schema realtime; create table realtime.messages ()", want: "not pgcast's"},
		"an unknown owner": {owner: "no'body $pgcast$", want: "does not exist"},
		"another owner":    {installed: true, owner: "anon", want: "belongs to role postgres"},
		"a newer schema":   {installed: true, before: "insert into realtime.pgcast_migrations (version_id, is_applied) values (999, true)", want: "newer"},
	} {
		t.Run(name, func(t *testing.T) {
			db := map[bool]func(testing.TB) *pgtest.DB{true: pgtest.New, false: pgtest.Empty}[c.installed](t)
			db.Exec(c.before)
			before := pgDump(t, db)
			_, err := migrate(t, db, c.owner)
			require.ErrorContains(t, err, c.want)
			require.ErrorContains(t, db.Try(sql.Script(sql.Options{Owner: c.owner})), c.want)
			require.Equal(t, before, pgDump(t, db))
		})
	}
}

func TestUIDIsTheSubjectIfThatIsAUUID(t *testing.T) {
	t.Parallel()
	const id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	db := pgtest.New(t)
	for subject, want := range map[string]string{
		id: id, strings.ToUpper(id): id, strings.ReplaceAll(id, "-", ""): id,
		"": "", "42": "", id + "1": "", id[:35] + "g": "", id[:35] + "\n": "", id[:34] + "é": "",
	} {
		require.Equal(t, want, pgtest.Value[string](db, `select coalesce(auth.uid()::text, '')
			from set_config('request.jwt.claims', json_build_object('sub', $1::text)::text, true)`, subject), subject)
	}
}

func TestAnExistingAuthSchemaIsKept(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	db.Exec("create schema auth; create function auth.uid() returns text language sql return 'theirs'")
	db.Install()
	require.Equal(t, "theirs", pgtest.Value[string](db, "select auth.uid()"))
	require.Nil(t, pgtest.Value[*string](db, "select auth.email()"))
}

func TestAnInstallDeadlocksWithNoReaderOfItsViews(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	reader := db.Conn()
	// It takes two views in the other order than they are defined in, as a join does.
	_, err := reader.Exec(t.Context(), "set deadlock_timeout = '1min'; begin; select from realtime.published_tables")
	require.NoError(t, err)
	installed := make(chan error, 1)
	go func() { installed <- db.Try(sql.Script(sql.Options{})) }()
	db.Await("select exists (select from pg_stat_activity where $1 = any (pg_blocking_pids(pid)))", reader.PgConn().PID())
	_, err = reader.Exec(t.Context(), "select from realtime.generated_triggers; commit")
	require.NoError(t, err)
	require.NoError(t, <-installed)
}

func TestDefaultPrivilegesOpenNothing(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	app, reader := db.NewRole("app", ""), db.NewRole("reader", "in role pg_read_all_data")
	db.Exec("alter default privileges grant all on tables to " + app + "; alter default privileges grant all on functions to " + app)
	db.Install()
	db.Exec("select realtime.send('{}', 'e', 't'), realtime.revoke('t'), realtime._add_day('messages', current_date + 9)")

	require.Empty(t, pgtest.Value[[]string](db, `select array(select relname::text from pg_class where relnamespace = 'realtime'::regnamespace
		and relkind in ('r', 'p', 'v') and has_table_privilege($1, oid, 'select, update, delete, truncate'))`, app))
	require.Equal(t, "42501", postgresError(t, db.As(app).Try("select realtime.upkeep()")).Code)
	asReader := db.As(reader)
	for _, table := range pgtest.Value[[]string](db, `select array_agg(attrelid::regclass::text) from pg_attribute join pg_class c on c.oid = attrelid
		where relnamespace = 'realtime'::regnamespace and relkind in ('r', 'p', 'v') and attname = 'payload'`) {
		var rows int
		if err := asReader.Pool.QueryRow(t.Context(), "select count(*) from "+table).Scan(&rows); err != nil {
			require.Equal(t, "42501", postgresError(t, err).Code)
		}
		require.Zero(t, rows, table)
	}
}
