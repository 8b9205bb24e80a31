package server_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// For random tables, policies, grants and rows, a client that applies its events has what a SELECT
// as its role gives. Each table has a type and a test of its own, so that every test of every type decides some rows.
func TestSubscribersGetWhatASelectGivesTheirRole(t *testing.T) {
	db, node := start(t)
	db.Exec(oracleSetup)
	types := oracleTypes
	if pgtest.Value[bool](db, "select exists (select from pg_available_extensions where name = 'postgis')") {
		db.Exec("create extension postgis schema ext")
		types = append(slices.Clone(types), oracleGeometry)
	}
	conn := db.Conn()
	_, err := conn.Exec(t.Context(), "set search_path = public, ext; set timezone = 'UTC'")
	require.NoError(t, err)

	for seed, main := range types {
		t.Run(main.sql, func(t *testing.T) {
			o := &oracle{T: t, conn: conn, random: rand.New(rand.NewPCG(uint64(seed), 1)), table: fmt.Sprintf("t%d", seed)}
			o.createTable(main, types)
			o.subscribe(node)
			for _, test := range main.tests {
				o.replacePolicies(test)
				for _, write := range []func(){o.insertRows, o.updateRows, o.updateRows, o.deleteRows} {
					write()
					o.compare()
				}
				o.exec("delete from " + o.table)
				o.compare()
			}
		})
	}
}

type oracle struct {
	*testing.T
	conn   *pgx.Conn
	random *rand.Rand
	table  string
	// columns has the types of c0, c1 and so on. The first is the one under test.
	columns     []oracleType
	partitioned bool
	subscribers []*oracleSubscriber
	lastID      int
}

type oracleSubscriber struct {
	socket        *apptest.Socket
	role, subject string
	readable      []string
	// where is the SQL for its filter, which is on a column that no update changes.
	where string
	rows  map[string]map[string]any
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (o *oracle) exec(statement string) {
	o.Helper()
	_, err := o.conn.Exec(o.Context(), statement)
	require.NoError(o, err, statement)
}

// createTable also makes the column "fixed", of the type under test, for filters.
func (o *oracle) createTable(main oracleType, types []oracleType) {
	o.columns, o.partitioned = []oracleType{main, pick(o.random, types), pick(o.random, types), pick(o.random, types)}, o.random.IntN(3) == 0
	definition := fmt.Sprintf("create table %s (id int primary key, gone int, fixed %s", o.table, main.sql)
	for i, c := range o.columns {
		definition += fmt.Sprintf(", c%d %s", i, c.sql)
	}
	if definition += ")"; o.partitioned {
		definition += fmt.Sprintf(` partition by hash (id); create table %[1]s_a partition of %[1]s for values with (modulus 2, remainder 0);
			create table %[1]s_b partition of %[1]s for values with (modulus 2, remainder 1)`, o.table)
	}
	o.exec(fmt.Sprintf("%s; alter table %[2]s drop gone, enable row level security; alter publication supabase_realtime add table %[2]s", definition, o.table))
}

func (o *oracle) subscribe(node *apptest.Node) {
	granted := map[string][]string{}
	for _, role := range []string{"anon", "authenticated"} {
		granted[role] = slices.DeleteFunc([]string{"id", "fixed", "c0", "c1", "c2", "c3"}, func(name string) bool { return name[0] == 'c' && o.random.IntN(4) == 0 })
		o.exec(fmt.Sprintf("grant select (%s) on %s to %s", strings.Join(granted[role], ", "), o.table, role))
	}
	add := func(subject, filter, where string) {
		s := &oracleSubscriber{role: "anon", subject: subject, where: where, rows: map[string]map[string]any{}}
		token := ""
		if subject != "" {
			s.role, token = "authenticated", apptest.Token(o, subject)
		}
		s.readable, s.socket = granted[s.role], follow(o.T, node, token, object{"table": o.table, "filter": filter}, object{"table": "marks"})
		o.subscribers = append(o.subscribers, s)
	}
	for _, subject := range []string{"", "ann", "bob"} {
		add(subject, "", "true")
	}
	for _, filter := range o.columns[0].filters {
		add("ann", "fixed="+filter[0], "fixed "+filter[1])
	}
}

// replacePolicies gives authenticated a test of the first column, and adds random policies around it.
func (o *oracle) replacePolicies(test string) {
	for i := range 4 {
		o.exec(fmt.Sprintf("drop policy if exists p%d on %s", i, o.table))
	}
	o.exec(fmt.Sprintf("create policy p0 on %s to authenticated using (%s)", o.table, onColumn(test, 0)))
	for i := 1; i < 4; i++ {
		column := o.random.IntN(len(o.columns))
		condition := onColumn(pick(o.random, o.columns[column].tests), column)
		switch o.random.IntN(8) {
		case 0:
			condition = "not (" + condition + ")"
		case 1:
			condition = fmt.Sprintf("%s or tableoid::regclass::text like '%%a'", condition)
		case 2:
			condition = fmt.Sprintf("(select %s) and id %% 3 > 0", condition)
		}
		o.exec(fmt.Sprintf("create policy p%d on %s as %s for %s to %s using (%s)", i, o.table,
			pick(o.random, []string{"permissive", "permissive", "restrictive"}), pick(o.random, []string{"select", "all", "update"}),
			pick(o.random, []string{"public", "anon", "anon", "authenticated", "service_role"}), condition))
	}
}

// onColumn leaves the operator @> alone.
func onColumn(test string, column int) string {
	return strings.NewReplacer("@>", "@>", "@", fmt.Sprintf("c%d", column)).Replace(test)
}

// literal returns the nth value of a type, counting round, where the one after the last is NULL.
func (c oracleType) literal(n int) string {
	if n %= len(c.values) + 1; n < len(c.values) {
		return "'" + c.values[n] + "'"
	}
	return "default"
}

func (o *oracle) insertRows() {
	var rows []string
	for n := range 2 * (len(o.columns[0].values) + 1) {
		o.lastID++
		values := []string{strconv.Itoa(o.lastID), o.columns[0].literal(o.random.Int()), o.columns[0].literal(n)}
		for _, c := range o.columns[1:] {
			values = append(values, c.literal(o.random.Int()))
		}
		rows = append(rows, "("+strings.Join(values, ", ")+")")
	}
	o.exec(fmt.Sprintf("insert into %s values %s", o.table, strings.Join(rows, ", ")))
}

func (o *oracle) updateRows() {
	other := 1 + o.random.IntN(len(o.columns)-1)
	o.exec(fmt.Sprintf("update %[1]s set c0 = %[2]s where id %% 3 = %[3]d; update %[1]s set c%[4]d = %[5]s, id = -id where id %% 4 = %[3]d",
		o.table, o.columns[0].literal(o.random.Int()), o.random.IntN(3), other, o.columns[other].literal(o.random.Int())))
}

func (o *oracle) deleteRows() {
	o.exec(fmt.Sprintf("delete from %s where id %% 2 = %d", o.table, o.random.IntN(2)))
}

// compare applies each subscriber's events up to a new mark, and compares the result with a SELECT.
func (o *oracle) compare() {
	o.Helper()
	o.exec("insert into marks values (1)")
	for _, s := range o.subscribers {
		for {
			frame := s.socket.Next()
			require.Equal(o, "postgres_changes", frame.Event, "%s", frame.Raw)
			if frame.Get("data.table") == "marks" {
				break
			}
			old := frame.Get("data.old_record.id")
			if frame.Get("data.type") == "DELETE" {
				require.Contains(o, s.rows, old, "a DELETE of a row that %s could not read", s.subject)
			}
			if delete(s.rows, old); frame.Get("data.type") != "DELETE" {
				s.rows[frame.Get("data.record.id")] = decodeExactly[map[string]any](o.T, frame.Get("data.record"))
			}
		}
		want := o.selectAs(s)
		require.ElementsMatch(o, slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(s.rows)), "rows of %s %q where %s", s.role, s.subject, s.where)
		require.Equal(o, want, s.rows)
	}
}

func (o *oracle) selectAs(s *oracleSubscriber) map[string]map[string]any {
	var members []string
	for _, name := range s.readable {
		members = append(members, fmt.Sprintf("'%[1]s', as_sent(%[1]s)", name))
	}
	results, err := o.conn.PgConn().Exec(o.Context(), fmt.Sprintf(`set local role %s; set local request.jwt.claim.sub = '%s';
		select coalesce(jsonb_object_agg(id, jsonb_build_object(%s)), '{}') from %s where %s`,
		s.role, s.subject, strings.Join(members, ", "), o.table, s.where)).ReadAll()
	require.NoError(o, err)
	return decodeExactly[map[string]map[string]any](o.T, string(results[2].Rows[0][0]))
}

// decodeExactly keeps the digits of numbers.
func decodeExactly[T any](t *testing.T, text string) (value T) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&value))
	return value
}
