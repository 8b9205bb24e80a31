package sql_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestPausingAndRepeatingWaitForNoWriter(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create table noisy (id int); create table calm (id int); select realtime.watch('noisy'), realtime.watch('calm')")
	const writes = `insert into noisy values (1); insert into calm values (1);
		select realtime.send('{}', 'e', 'sent'), realtime.send_binary('x', 'e', 'binary'), realtime.revoke('t'), realtime.send('{}', 'e', 'sent')`
	topics := func() string {
		db.Exec(writes)
		return strings.Join(pgtest.Value[[]string](db, `with taken as (delete from realtime.messages returning topic)
			select array(select distinct topic from taken order by 1)`), " ")
	}
	commit := db.Begin("insert into noisy values (0)")
	db.Install()
	db.Exec("set local lock_timeout = '5s'; select realtime.watch('noisy', 'loud'), realtime.pause('noisy')")
	require.Equal(t, "binary public:calm sent", topics())
	require.Equal(t, []string{"loud"}, pgtest.Value[[]string](db, "select array(select topic from realtime.watches where paused)"))
	db.Exec("select realtime.pause()")
	require.Empty(t, topics())
	require.Equal(t, 2, pgtest.Value[int](db, "select count(*) from realtime.signals where kind = 'revoke'"))
	db.Exec("select realtime.unpause(), realtime.unpause('noisy')")
	require.Equal(t, "binary loud public:calm sent", topics())
	commit()
}

func TestAPauseEndsForOpenTransactionsToo(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("create table items (id int); select realtime.watch('items', 'watched')")
	for _, c := range []struct{ table, write, want string }{
		{"'items'", "insert into items values (1);", `watched INSERT {"id": 1}`},
		{"null", "select realtime.send('{}', 'e', 'sent');", "sent e"},
	} {
		db.Exec("select realtime.pause(" + c.table + ")")
		conn := db.Conn()
		_, err := conn.Exec(t.Context(), "begin isolation level repeatable read;"+c.write)
		require.NoError(t, err)
		db.Exec("select realtime.unpause(" + c.table + ")")
		_, err = conn.Exec(t.Context(), c.write+"commit")
		require.NoError(t, err)
		require.Equal(t, []string{c.want}, takeSent(db))
	}
}

func TestTrafficListsTheBusiestFirst(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table items (room int); select realtime.watch('items', 'r:{room}');
		insert into items values (1), (1), (2); select realtime.send_binary('x', 'e', 'small')`)
	require.Equal(t, []string{"table public.items 3", "topic r:1 2", "topic r:2 1", "topic small 1"},
		pgtest.Value[[]string](db, "select array(select concat_ws(' ', kind, name, messages) from realtime.traffic where bytes > 0)"))
}
