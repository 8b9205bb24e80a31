package sql_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func run(t *testing.T, conn *pgx.Conn, statements string) {
	t.Helper()
	_, err := conn.Exec(t.Context(), statements)
	require.NoError(t, err, statements)
}

func ask[T any](t *testing.T, conn *pgx.Conn, query string) (value T) {
	t.Helper()
	require.NoError(t, conn.QueryRow(t.Context(), query).Scan(&value), query)
	return value
}

func TestNoWayOfSendingChangesWhatTheSessionSees(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	app := db.NewRole("app", "in role service_role")
	db.Exec(`create table orders (id serial primary key); alter sequence orders_id_seq restart 5000;
		create table watched (id int primary key); select realtime.watch('watched');
		create table captured (id int primary key); select realtime.enable_changes('captured');
		insert into realtime.channels (pattern) values ('t');
		grant all on orders, orders_id_seq, watched, captured to ` + app)
	const state = `select array[lastval()::text, currval('orders_id_seq')::text, realtime.topic(), current_user, current_setting('search_path'),
		(select md5(string_agg(name || setting, ',' order by name)) from pg_settings), (select count(*)::text from pg_cursors where name <> '')]`
	for _, send := range []string{
		"select realtime.send('{}', 'e', 't')",
		"select realtime.send_binary('x', 'e', 't')",
		"select realtime.broadcast_changes('t', 'e', 'INSERT', 'orders', 'public', row(1), row(1))",
		"select realtime.publish('t', 'e', '{}')",
		"select realtime.revoke('t')",
		"insert into realtime.messages (topic, extension, event, payload) values ('mine', 'broadcast', 'e', '{}')",
		"insert into realtime.channels (pattern) values ('other')",
		"insert into watched values (1), (2)",
		"insert into captured values (1), (2)",
	} {
		conn := db.As(app).Conn()
		run(t, conn, "begin; insert into orders default values; set local realtime.topic = 'mine'; do $$ begin end $$")
		before := ask[[]*string](t, conn, state)
		run(t, conn, send)
		require.Equal(t, before, ask[[]*string](t, conn, state), send)
		require.NotEqual(t, *before[0], pgtest.Value[string](db, "select last_value::text from realtime.lastval_kept"), "others can read the id")
		run(t, conn, "rollback")
	}
}

func TestLastvalIsRightOrFailsWhereATriggersRoleMayNotReadIt(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	app, other := db.NewRole("app", ""), db.NewRole("other", "")
	db.Exec(`create table orders (id serial primary key); alter sequence orders_id_seq restart 5000;
		create function announce() returns trigger language plpgsql security definer set search_path = pg_catalog, pg_temp
			as $$ begin perform realtime.send('{}', 'e', 't'); return null; end $$;
		create trigger announce after insert on orders execute function announce();
		alter function announce owner to ` + other + `; select realtime.allow_send('` + other + `');
		grant all on orders, orders_id_seq to ` + app)

	owner := db.Conn()
	run(t, owner, "insert into orders default values")
	require.Equal(t, 5000, ask[int](t, owner, "select lastval()"))
	require.Equal(t, "42501", postgresError(t, db.As(app).Try("insert into orders default values; select lastval()")).Code)
}

func TestAnAnswerForOneTopicOpensNoOther(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create policy notes on realtime.messages to authenticated using (realtime.topic() = 'notes');
		select realtime.send('{}', 'e', 'notes'), realtime.send('{}', 'e', 'payroll')`)
	conn := db.As(db.NewRole("session", "in role authenticated")).Conn()
	run(t, conn, "set role authenticated; set realtime.topic = 'notes'")
	const topics = "select array(select topic from realtime.messages)"
	require.Equal(t, []string{"notes"}, ask[[]string](t, conn, topics))
	_, err := conn.Exec(t.Context(), "insert into realtime.messages (topic, extension, event, payload) values ('payroll', 'broadcast', 'e', '{}')")
	require.Equal(t, "42501", postgresError(t, err).Code)

	run(t, conn, `reset realtime.topic; set request.jwt.claims = '{"pgcast": {"read": ["payroll"], "write": ["payroll"]}}'`)
	require.Empty(t, ask[[]string](t, conn, topics), "only a node vouches for a token")
	_, err = conn.Exec(t.Context(), "select realtime.send('{}', 'e', 'payroll')")
	require.Equal(t, "42501", postgresError(t, err).Code)
}

func TestAPolicyForPublicRowsOpensNoPrivateTopic(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create policy public_rows on realtime.messages to anon using (not private); create policy private_rows on realtime.messages to authenticated using (private)")
	for _, write := range []bool{false, true} {
		require.Equal(t, "denied", pgtest.Value[string](db, checkPolicy("anon", "t", write)))
		require.Equal(t, "allowed", pgtest.Value[string](db, checkPolicy("authenticated", "t", write)))
	}
}
