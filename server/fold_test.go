package server_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"pgcast/internal/apptest"
	"pgcast/internal/database"
	"pgcast/internal/pgtest"
)

// foldSchema has every way in which one statement changes a row twice. %s is the table's partitioning.
const foldSchema = `
	create table users (id int primary key);
	insert into users select generate_series(1, 6);
	create table tasks (id int primary key, room int not null, n int not null default 0, children int not null default 0,
		author int references users on delete cascade on update cascade, assignee int references users on delete set null on update cascade, parent int) %s;
	alter table tasks add foreign key (parent) references tasks on delete cascade on update cascade;
	grant select on tasks to anon;

	create function count_children() returns trigger language plpgsql as $$ begin
		update tasks set children = (select count(*) from tasks c where c.parent = tasks.id) where id in (old.parent, new.parent);
		return null; end $$;
	create trigger count_children after insert or delete on tasks for each row execute function count_children();

	create function react() returns trigger language plpgsql as $$ begin
		if tg_when = 'BEFORE' then
			update tasks set n = n + 10 where id = new.id - 1;
		elsif tg_op = 'DELETE' then
			insert into tasks (id, room, n) values (old.id, (old.room + 1) %% 3, 0) on conflict do nothing;
		elsif new.n %% 10 = 1 then
			update tasks set n = n + 1, room = (room + 1) %% 3 where id = new.id;
		else
			delete from tasks where id = new.id;
		end if;
		return new; end $$;
	create trigger rewrite_or_delete after insert or update on tasks for each row when (new.n %% 10 in (1, 3)) execute function react();
	create trigger bring_back after delete on tasks for each row when (old.n %% 10 = 5) execute function react();
	create trigger touch_sibling before insert on tasks for each row when (new.n = 7) execute function react();

	create function touch(task int) returns int language sql as 'update tasks set n = n + 10, room = (room + 2) %% 3 where id = task returning n';
	create function remove(task int) returns int language sql as 'delete from tasks where id = task returning n';
	create function restore(task int) returns int language sql as 'insert into tasks (id, room) values (task, 1) on conflict do nothing returning n';

	select realtime.watch('tasks', 'room:{room}', private => false), realtime.enable_changes('tasks');`

// foldStatements have these placeholders: K is a key, R a room, N a value and U a user.
var foldStatements = []string{
	"insert into tasks (id, room, n, author, assignee) values (K, R, N, U, U) on conflict do nothing",
	"insert into tasks (id, room, n, author, assignee) select k, R, N, 1 + k % 6, 1 + (k + 1) % 6 from generate_series(K, 40) k limit 12 on conflict do nothing",
	"insert into tasks (id, room, n, parent) select K, R, N, id from tasks where id < K order by id desc limit 1 on conflict do nothing",
	"insert into tasks (id, room, n) select k, R, N from generate_series(K, 40) k limit 4 on conflict (id) do update set n = excluded.n, room = excluded.room",
	"merge into tasks using generate_series(K, K) k on id = k when matched and n > N then delete when matched then update set n = N when not matched then insert (id, room, n) values (k, R, N)",
	"update tasks set n = N, room = R where id between K and K",
	"update tasks set n = n + 10 where room = R",
	"update tasks set id = K where id = K",
	"update tasks set parent = (select min(id) from tasks) where id between K and 40 and room = R",
	"delete from tasks where id between K and K and room = R",
	"with gone as (delete from tasks where id = K returning *) insert into tasks (id, room, n) select id, R, N from gone",
	"update tasks set n = n + 10 where id between K and K and id % 3 = 0 returning touch(id)",
	"insert into tasks (id, room) values (K, R) returning remove(id)",
	"delete from tasks where id = K returning restore(id)",
	"delete from users where id in (U, U, U); insert into users select generate_series(1, 6) on conflict do nothing",
	"select from tasks where room = R for update; update tasks set n = n + 10 where id = K",
	"savepoint s; delete from tasks where room = R; insert into tasks (id, room, n) values (K, R, N) on conflict do nothing; rollback to s",
	// This is more changes than a transaction keeps a list of.
	"do $$ begin for i in 1..100 loop update tasks set n = n + 10 where id = (select min(id) from tasks); end loop; end $$",
}

func fillPlaceholders(random *rand.Rand, statement string) string {
	var filled strings.Builder
	for _, c := range statement {
		if limits, has := map[rune][2]int{'K': {1, 40}, 'R': {0, 3}, 'N': {0, 10}, 'U': {1, 6}}[c]; has {
			fmt.Fprint(&filled, limits[0]+random.IntN(limits[1]))
		} else {
			filled.WriteRune(c)
		}
	}
	return filled.String()
}

// mirror is a client that keeps a copy of the rows of one room, or with room -1 of all of them, through postgres_changes.
type mirror struct {
	room   int
	socket *apptest.Socket
	rows   map[int64]any
}

func (m *mirror) table(db *pgtest.DB) map[int64]any {
	rows := map[int64]any{}
	for _, row := range gjson.Parse(pgtest.Value[string](db, "select coalesce(json_agg(t), '[]')::text from tasks t where $1 in (room, -1)", m.room)).Array() {
		rows[row.Get("id").Int()] = row.Value()
	}
	return rows
}

func (m *mirror) load(t *testing.T, db *pgtest.DB, node *apptest.Node) {
	if m.room < 0 {
		m.socket = follow(t, node, "", object{"table": "tasks"})
	} else {
		m.socket = node.Dial(v2)
		m.socket.Join(fmt.Sprint("room:", m.room), "", nil)
	}
	m.rows = m.table(db)
}

// applyUntil applies events until it has the row with this id. It returns false if it is told to reload.
func (m *mirror) applyUntil(last int64) bool {
	for m.rows[last] == nil {
		frame := m.socket.Next()
		if frame.Event == "phx_error" {
			return false
		}
		change := frame.Payload.Get("payload")
		if m.room < 0 {
			change = frame.Payload.Get("data")
		}
		if old := change.Get("old_record.id"); old.Exists() {
			delete(m.rows, old.Int())
		}
		if id := change.Get("record.id"); id.Exists() {
			m.rows[id.Int()] = change.Get("record").Value()
		}
	}
	return true
}

// writeAtRandom runs transactions on several connections at once, and returns how many committed.
func writeAtRandom(t *testing.T, db *pgtest.DB, random *rand.Rand, extra string) (committed int) {
	var writers errgroup.Group
	counts := make([]int, 3)
	for w := range counts {
		var transactions []string
		for range 4 {
			statements := "begin;"
			for range 1 + random.IntN(3) {
				statements += fillPlaceholders(random, foldStatements[random.IntN(len(foldStatements))]) + ";"
			}
			transactions = append(transactions, statements+"commit")
		}
		if w == 0 && extra != "" {
			transactions[1] = extra
		}
		copied := fillPlaceholders(random, "K\tR\tN\nK\tR\t7\n")
		writers.Go(func() error {
			conn, err := db.Pool.Acquire(t.Context())
			if err != nil {
				return err
			}
			defer conn.Release()
			_, err = conn.Exec(t.Context(), "set deadlock_timeout = '10ms'")
			if err == nil {
				_, err = conn.Conn().PgConn().CopyFrom(t.Context(), strings.NewReader(copied), "copy tasks (id, room, n) from stdin")
			}
			for _, transaction := range transactions {
				if !isConflict(err) {
					break
				}
				if _, err = conn.Exec(t.Context(), transaction); err == nil {
					counts[w]++
				} else {
					_, _ = conn.Exec(t.Context(), "rollback") // A lost connection fails the next statement.
				}
			}
			if isConflict(err) {
				return nil
			}
			return err
		})
	}
	require.NoError(t, writers.Wait())
	return counts[0] + counts[1] + counts[2]
}

// isConflict reports whether a statement succeeded, or failed as random statements may: by a constraint, a deadlock or a row changed twice.
func isConflict(err error) bool {
	state := database.SQLState(err)
	return err == nil || strings.HasPrefix(state, "23") || strings.HasPrefix(state, "40") || state == "27000" || state == "21000"
}

func TestEventsAppliedInOrderGiveTheTablesRows(t *testing.T) {
	t.Parallel()
	for seed, partitioning := range []string{"", `partition by range (id);
		create table tasks_low partition of tasks for values from (minvalue) to (20); create table tasks_high partition of tasks default`} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			db, node := start(t)
			db.Exec(fmt.Sprintf(foldSchema, partitioning))
			random := rand.New(rand.NewPCG(uint64(seed), 13))
			mirrors := []*mirror{{room: -1}, {room: 0}, {room: 1}, {room: 2}}
			for _, m := range mirrors {
				m.load(t, db, node)
			}
			const rounds = 40
			committed := 0
			for round := range rounds {
				truncate := map[bool]string{true: "truncate tasks"}[round%15 == 14]
				committed += writeAtRandom(t, db, random, truncate)
				// Each room gets a last row, by which its client knows that it has seen the round.
				first := int64(1000 + 3*round)
				db.Exec(fmt.Sprintf("delete from tasks where id >= 1000; insert into tasks (id, room) select %d + room, room from generate_series(0, 2) room", first))
				for _, m := range mirrors {
					if m.applyUntil(first + int64((m.room+3)%3)) {
						assert.Equal(t, m.table(db), m.rows, "round %d, room %d", round, m.room)
					} else {
						require.NotEmpty(t, truncate, "round %d: room %d was told to reload for no reason", round, m.room)
						m.load(t, db, node)
					}
				}
				if t.Failed() {
					return
				}
			}
			require.Greater(t, committed, rounds*12/2, "most transactions commit")
		})
	}
}
