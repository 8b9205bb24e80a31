package sql_test

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func warningsOf(t *testing.T, db *pgtest.DB, statement string) (warnings []string) {
	t.Helper()
	config, err := pgconn.ParseConfig(db.URL)
	require.NoError(t, err)
	config.OnNotice = func(_ *pgconn.PgConn, n *pgconn.Notice) { warnings = append(warnings, n.Message) }
	conn, err := pgconn.ConnectConfig(t.Context(), config)
	require.NoError(t, err)
	defer conn.Close(context.Background())
	require.NoError(t, conn.Exec(t.Context(), statement).Close())
	return warnings
}

func TestSendStoresAnyJSONAndAddsTheIDToObjects(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`select realtime.send(p::jsonb, 'e', 't') from unnest(array['{"a": 1}', '{"id": 7}', '[1]', '"text"', 'null']) p`)
	require.Equal(t, []string{`{"a": 1, "id": "ID"}`, `{"id": 7}`, `[1]`, `"text"`, `null`},
		pgtest.Value[[]string](db, "select array_agg(replace(payload::text, id::text, 'ID') order by seq) from realtime.messages where private"))
}

func TestSendWarnsOfWhatItCannotSend(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for arguments, want := range map[string]string{
		"null, 'e', 't'":              "payload is NULL",
		"'1', null, 't'":              "event is NULL",
		"'1', 'e', null":              "topic is NULL",
		"'1', 'e', 't', null":         "private is NULL",
		"'1', 'e', repeat('t', 1001)": "topic is over 1000 bytes",
		"'1', repeat('e', 1001), 't'": "event is over 1000 bytes",
	} {
		for _, function := range []string{"send", "send_binary"} {
			warnings := warningsOf(t, db, "select realtime."+function+"("+arguments+")")
			require.Len(t, warnings, 1)
			require.Contains(t, warnings[0], want)
		}
	}
	require.Zero(t, pgtest.Value[int](db, "select count(*) from realtime.messages"))

	db.Exec("create table big as select to_jsonb(repeat('x', 3000000)) compressed")
	require.Len(t, warningsOf(t, db, `select realtime.send(compressed, 'e', 't'), realtime.send(to_jsonb(repeat('x', 3000000)), 'e', 't'),
		realtime.send_binary(repeat('x', 3000001)::bytea, 'e', 't') from big`), 3)
	require.Equal(t, 3, pgtest.Value[int](db, `select count(*) from realtime.messages where payload = '{"error": "payload_too_large"}'`))
}

func TestBroadcastChangesRefusesWhatIsNoRowChange(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for _, rest := range []string{"'TRUNCATE', 'a', 'b', row(1), row(1)", "'INSERT', 'a', 'b', row(1), row(1), 'STATEMENT'"} {
		require.ErrorContains(t, db.Try("select realtime.broadcast_changes('t', 'e', "+rest+")"), "Failed to process the row")
	}
}

func TestAnApplicationRoleIsToldTheCallThatLetsItSend(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	app := db.As(db.NewRole("app", ""))
	for _, statement := range []string{
		`select set_config('request.jwt.claims', '{"pgcast": {"write": ["t"]}}', true), realtime.send('{}', 'e', 't')`,
		"insert into realtime.messages (topic, extension) values ('t', 'broadcast')",
	} {
		require.Equal(t, "42501", postgresError(t, app.Try(statement)).Code)
	}
	_, fix, _ := strings.Cut(postgresError(t, app.Try("select realtime.send('{}', 'e', 't')")).Hint, "run: ")
	require.Error(t, app.Try(fix))
	db.Exec(fix)
	db.Exec(fix)
	app.Exec("select realtime.send('{}', 'e', 't'), realtime.send_binary('x', 'e', 't')")

	for _, column := range []string{"seq", "xid", "sender", "origin"} {
		require.Equal(t, "42501", postgresError(t, app.Try("insert into realtime.messages (topic, extension, "+column+") values ('t', 'broadcast', '1')")).Code)
	}
	require.Equal(t, "messages_payload_exclusive", postgresError(t,
		app.Try("insert into realtime.messages (topic, extension, payload, binary_payload) values ('t', 'broadcast', '1', '1')")).ConstraintName)
}

// listener listens as a node does.
type listener struct {
	t    *testing.T
	db   *pgtest.DB
	conn *pgx.Conn
}

func listen(t *testing.T, db *pgtest.DB) listener {
	t.Helper()
	conn := db.Conn()
	_, err := conn.Exec(t.Context(), "listen realtime")
	require.NoError(t, err)
	return listener{t, db, conn}
}

// received returns the notifications since the last call.
func (b listener) received() (payloads []string) {
	b.db.Exec("notify realtime, 'end'")
	for {
		n, err := b.conn.WaitForNotification(b.t.Context())
		require.NoError(b.t, err)
		if n.Payload == "end" {
			return payloads
		}
		payloads = append(payloads, n.Payload)
	}
}

func TestARowTriggerCostsOneXidAndOneNotification(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, map[string]string{"autovacuum": "off"}).Install() // Nobody else takes xids here.
	app := db.NewRole("app", "")
	db.Exec(`create table items (id int);
		create function announce() returns trigger language plpgsql as $$ begin
			perform realtime.broadcast_changes('t', TG_OP, TG_OP, TG_TABLE_NAME, TG_TABLE_SCHEMA, NEW, OLD); return null; end $$;
		create trigger announce after insert on items for each row execute function announce();
		grant insert on items to ` + app + `; select realtime.allow_send('` + app + `'), realtime._request_wakeups(60000)`)
	wakeups := listen(t, db)

	const xid = "select pg_current_xact_id()::text::bigint"
	before := pgtest.Value[int64](db, xid)
	db.As(app).Exec("insert into items select generate_series(1, 10000)")
	require.Equal(t, before+2, pgtest.Value[int64](db, xid))
	require.Equal(t, 10000, pgtest.Value[int](db, "select count(*) from realtime.messages"))
	require.Equal(t, []string{pgtest.Value[string](db, "select id::text from realtime.messages order by seq limit 1")}, wakeups.received())
}

func TestSendersNotifyOnlyWhenAskedTo(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	wakeups := listen(t, db)
	const twoSends = "select realtime.send('{}', 'e', 't'); insert into realtime.messages (topic, extension, event, payload) values ('t', 'x', 'e', '1')"
	requestWakeups := func(lease int) *bool { return pgtest.Value[*bool](db, "select realtime._request_wakeups($1)", lease) }

	commitSilently := db.Begin(twoSends)
	require.False(t, *requestWakeups(60000), "a silent sender is still open")
	commitSilently()
	require.Empty(t, wakeups.received())

	require.True(t, *requestWakeups(60000))
	db.Exec("begin; savepoint s; select realtime.send('{}', 'e', 't'); rollback to s;" + twoSends + "; commit")
	require.Len(t, wakeups.received(), 1)
	db.Exec("insert into realtime.messages (id, topic, extension, event, payload) values ('00000000-0000-0000-0000-000000000007', 't', 'x', 'e', '1')")
	require.Equal(t, []string{"00000000-0000-0000-0000-000000000007"}, wakeups.received())

	requestWakeups(-1)
	db.Exec("begin; update realtime.settings set notify = 'always'; rollback")
	db.Exec(twoSends)
	require.Empty(t, wakeups.received())
	db.Exec("update realtime.settings set notify = 'always'")
	db.Exec(twoSends)
	require.Len(t, wakeups.received(), 2)
	db.Exec("update realtime.settings set notify = 'never'")
	require.Nil(t, requestWakeups(60000))
	db.Exec(twoSends)
	require.Empty(t, wakeups.received())
}

func TestLargePayloadsGetTheFastestCompression(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`select realtime.send(to_jsonb(repeat('x', 9000)), 'e', 't'), realtime.send_binary(repeat('x', 9000)::bytea, 'e', 't');
		insert into realtime.messages (topic, extension, payload, inserted_at) values ('t', 'broadcast', to_jsonb(repeat('x', 9000)), now() + '1 year')`)
	fastest := pgtest.Value[string](db, "select min(method) from pg_settings, unnest(enumvals) method where name = 'default_toast_compression'")
	require.Equal(t, []string{fastest, fastest, fastest}, pgtest.Value[[]string](db,
		"select array_agg(coalesce(pg_column_compression(payload), pg_column_compression(binary_payload))) from realtime.messages"))
}

// The cursor would skip a row whose number was drawn by a transaction that no snapshot showed yet.
func TestATransactionHasItsXidBeforeItsRowHasANumber(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	writer := db.Conn()
	pid := writer.PgConn().PID()
	for _, write := range []string{
		"select realtime.send('{}', 'e', 't')",
		"select realtime.revoke('t', null)",
		"insert into realtime.messages (extension, topic) values ('broadcast', 'a'), ('broadcast', 'b')",
		"insert into realtime.messages (seq, xid, extension, topic) values (default, default, 'broadcast', 'a')",
		"copy realtime.messages (extension, topic) from program 'echo broadcast,a' csv",
	} {
		release := db.Begin("alter sequence realtime.message_seq cache 1")
		written := make(chan error, 1)
		go func() {
			_, err := writer.Exec(t.Context(), write)
			written <- err
		}()
		db.Await("select exists (select from pg_locks where pid = $1 and relation = 'realtime.message_seq'::regclass and not granted)", pid)
		require.True(t, pgtest.Value[bool](db, "select backend_xid is not null from pg_stat_activity where pid = $1", pid), write)
		release()
		require.NoError(t, <-written)
	}
}
