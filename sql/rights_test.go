package sql_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
	"pgcast/sql"
)

// function is one that pgcast has installed or generated.
type function struct {
	Name, Source string
	// Bound means that a SQL-standard body had its names resolved when it was created.
	Definer, Pinned, Bound, Public bool
	// Stored means that a policy, a default, a view or a trigger's condition calls it, as whoever runs the statement.
	Stored bool
}

// withEveryFeature returns a database that also has each kind of function that pgcast generates.
func withEveryFeature(t *testing.T) *pgtest.DB {
	db := pgtest.New(t)
	db.Exec(`create table watched (id int primary key, status text); select realtime.watch('watched', 'w:{id}', condition => $$status <> ''$$);
		create table captured (id int primary key); select realtime.enable_changes('captured');
		insert into realtime.channels (pattern, access) values ('t', 'publish')`)
	return db
}

func functions(t *testing.T, db *pgtest.DB, schemas ...string) []function {
	rows, _ := db.Pool.Query(t.Context(), `
		select proname::text, coalesce(pg_get_function_sqlbody(oid), prosrc), prosecdef,
			coalesce('search_path=pg_catalog, pg_temp' = any (proconfig), false), prosqlbody is not null, has_function_privilege('public', oid, 'execute'),
			exists (select from pg_depend d where refobjid = p.oid and classid <> 'pg_proc'::regclass
				and not exists (select from pg_trigger where oid = d.objid and tgfoid = p.oid))
		from pg_proc p where pronamespace::regnamespace::text = any ($1)`, schemas)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[function])
	require.NoError(t, err)
	require.Greater(t, len(all), 100)
	return all
}

var (
	textAndComments = regexp.MustCompile(`(?s)--[^\n]*|'(?:[^']|'')*'|\$[a-z]+\$.*?\$[a-z]+\$`)
	// These have a fixed meaning, and so leave the search path out of it.
	fixedSyntax = regexp.MustCompile(`operator\(pg_catalog\.[^)]+\)|:=|=>|\b(errcode|hint|detail) =|select \*|\(\*\)|\.\*|<<\w+>>|#variable_conflict|%(row)?type\b`)
	// Each of these is looked up on the search path. The keywords stand for operators.
	operators = regexp.MustCompile(`[-+*/<>=~!@#%^&|?]+|\b(?:i?like|similar|between|nullif|distinct from|in \(|case (?:[a-z_.]+) when)`)
	calls     = regexp.MustCompile(`([\w.]+)\(`)
	casts     = regexp.MustCompile(`(?m)(?:::|^\s*\w+ (?:constant )?)(\w+)(?:$|[^.\w])`)
	// The grammar reads these as pg_catalog's own.
	keywords = []string{"bigint", "boolean", "integer", "smallint", "interval", "numeric", "real", "extract", "substring", "position", "trim", "overlay"}
)

// unqualified lists what a function's source leaves to its caller's search path.
func unqualified(source string, functions, types []string) (found []string) {
	source = fixedSyntax.ReplaceAllString(textAndComments.ReplaceAllString(strings.ToLower(source), "''"), " ")
	found = operators.FindAllString(source, -1)
	for pattern, builtIn := range map[*regexp.Regexp][]string{calls: functions, casts: types} {
		for _, match := range pattern.FindAllStringSubmatch(source, -1) {
			if slices.Contains(builtIn, match[1]) && !slices.Contains(keywords, match[1]) {
				found = append(found, match[1])
			}
		}
	}
	return found
}

// unsafeFunctions describes the functions in which a caller's own type, function or operator could stand in for a built-in one.
func unsafeFunctions(t *testing.T, db *pgtest.DB, schemas ...string) (problems []string) {
	builtIn := pgtest.Value[[]string](db, "select array(select proname::text from pg_proc where pronamespace = 'pg_catalog'::regnamespace)")
	types := pgtest.Value[[]string](db, "select array(select typname::text from pg_type where typnamespace = 'pg_catalog'::regnamespace)")
	require.ElementsMatch(t, []string{"text", "uuid", "lower", "=", "nullif"},
		unqualified("declare\n  a text;\n  b pg_catalog.text;\nbegin -- a + b\n return nullif(lower(a::uuid), '+') = pg_catalog.upper(b); end", builtIn, types))

	for _, f := range functions(t, db, schemas...) {
		if f.Definer && !f.Pinned {
			problems = append(problems, f.Name+" is SECURITY DEFINER, and does not pin its search path")
		} else if names := unqualified(f.Source, builtIn, types); !f.Pinned && !f.Bound && names != nil {
			problems = append(problems, fmt.Sprintf("%s has no search path, and does not qualify %q", f.Name, names))
		}
	}
	return problems
}

func TestNoFunctionLeavesANameToItsCallersSearchPath(t *testing.T) {
	t.Parallel()
	require.Empty(t, unsafeFunctions(t, withEveryFeature(t), "realtime", "auth", "public"))
}

// A function must be open to all if the manual offers it to all, if the catalog has anybody call it, or if such a function calls it.
func TestOnlyWhatAnyRoleNeedsIsOpenToAll(t *testing.T) {
	t.Parallel()
	all := functions(t, withEveryFeature(t), "realtime", "auth", "public")
	var reachable strings.Builder
	var unexplained []function
	for _, f := range all {
		switch {
		case strings.HasPrefix(f.Name, "pgcast_"): // It runs as its table's owner, who may be any role.
			require.False(t, f.Public, f.Name)
			reachable.WriteString(f.Source)
		case !f.Public && !f.Definer && strings.Contains(f.Source, "realtime._sandbox("): // What it puts there runs as any role.
			reachable.WriteString(f.Source)
		case f.Public && (f.Stored || !strings.HasPrefix(f.Name, "_")):
			if !f.Definer {
				reachable.WriteString(f.Source)
			}
		case f.Public:
			unexplained = append(unexplained, f)
		}
	}
	for before := -1; before != len(unexplained); {
		before = len(unexplained)
		unexplained = slices.DeleteFunc(unexplained, func(f function) bool {
			called := regexp.MustCompile(`realtime\.` + f.Name + `\b`).MatchString(reachable.String())
			if called && !f.Definer {
				reachable.WriteString(f.Source)
			}
			return called
		})
	}
	var names []string
	for _, f := range unexplained {
		names = append(names, f.Name)
	}
	require.Empty(t, names)
}

// shadows gives a login its own version of the usual types, in pg_temp and in a schema of its own that comes first on its
// path, and of the usual operators. Each notes the role that runs it, in a setting that no rollback undoes: a sequence.
const shadows = `
	create function own.note() returns boolean language sql return case when current_user = session_user then true else nextval('own.borrowed') > 0 end;
	grant usage on schema own to public; grant all on sequence own.borrowed to public;
	do $$
	declare
		found record;
	begin
		for found in select s, t from unnest('{own,pg_temp}'::text[]) s, unnest('{text,uuid,jsonb,name,oid,regclass,timestamptz,tid,bytea,date,xid}'::text[]) t loop
			execute format('create domain %1$s.%2$s as pg_catalog.%2$s check (own.note())', found.s, found.t);
		end loop;
		for found in select oid, oprname, oprleft::regtype l, oprright::regtype r, oprresult::regtype result from pg_operator
			where oprnamespace = 'pg_catalog'::regnamespace and array[oprleft, oprright] <@ '{pg_catalog.text,int4,int8,pg_catalog.name,pg_catalog.jsonb,float8}'::regtype[]::pg_catalog.oid[]
		loop
			execute format('create function own.op%s(a %s, b %s) returns %s language sql return case when own.note() then a operator(pg_catalog.%s) b end',
				found.oid, found.l, found.r, found.result, found.oprname);
			execute format('create operator own.%s (function = own.op%s, leftarg = %s, rightarg = %s)', found.oprname, found.oid, found.l, found.r);
		end loop;
	end $$;
	set search_path = own, pg_catalog, public;`

func TestNothingThatALoginDefinesRunsWithAnotherRolesRights(t *testing.T) {
	t.Parallel()
	for name, attributes := range map[string]string{"any login": "", "a node's login": "in role pgcast_bridge"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := withEveryFeature(t)
			login := db.NewRole("login", attributes)
			// A trigger as Supabase's manual has it, which is safe as long as what it calls is.
			db.Exec(`create schema own authorization ` + login + `; create sequence own.borrowed; alter sequence own.borrowed owner to ` + login + `;
				create table notes (id int);
				create function announce() returns trigger language plpgsql security definer set search_path = '' as $$ begin
					perform realtime.send('{}', 'e', 't'), realtime.send_binary('x', 'e', 't'), realtime.publish('t', 'e', '{}'), auth.uid(),
						realtime.broadcast_changes('t', tg_op, tg_op, tg_table_name, tg_table_schema, new, old);
					return null; end $$;
				create trigger announce after insert on notes for each row execute function announce();
				grant all on notes, watched, captured to ` + login)
			// Each function that the login may call, with NULLs and with plausible arguments.
			calls := pgtest.Value[[]string](db, `select array(
				select format('select %s(%s)', p.oid::regproc, (
					select string_agg(case when t in ('record'::regtype, 'anyelement'::regtype) then 'row(1)' else format('%L::%s.%I', case when not nulls then
						case typname when 'text' then 't' when 'bool' then 'false' when 'jsonb' then '{}' when 'int4' then '1' when 'regclass' then 'public.watched' end end,
						typnamespace::regnamespace, typname) end, ', ' order by place)
					from unnest(proargtypes::oid[]) with ordinality a(t, place) join pg_type on pg_type.oid = t))
				from pg_proc p, unnest('{t,f}'::bool[]) nulls
				where pronamespace::regnamespace::text in ('realtime', 'auth') and has_function_privilege($1, p.oid, 'execute'))`, login)
			require.Greater(t, len(calls), 50)

			conn := db.As(login).Conn()
			run(t, conn, shadows)
			// PL/pgSQL fixes a function's types at its first call in a session, so the calls come before the writes.
			for _, call := range calls {
				_, _ = conn.Exec(t.Context(), "begin;"+call) // Many fail for their arguments.
				run(t, conn, "rollback")
				require.False(t, pgtest.Value[bool](db, "select is_called from own.borrowed"), call)
			}
			for _, write := range []string{
				"insert into notes values (1)", "insert into watched values (1, 'a')", "update watched set id = 2", "delete from watched",
				"insert into captured values (1)", "update captured set id = 2", "truncate watched, captured",
			} {
				run(t, conn, write)
				require.False(t, pgtest.Value[bool](db, "select is_called from own.borrowed"), write)
			}
		})
	}
}

func TestAPolicyCannotActAsTheNode(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`create table members (name text); insert into members values ('a'); grant select on members to authenticated;
		alter table members enable row level security;
		create policy escapes on members using (set_config('role', 'none', true) is not null);
		create policy members on realtime.messages to authenticated using (exists (select from members))`)
	node := db.As(db.NewRole("node", "in role pgcast_bridge"))
	for _, write := range []bool{false, true} {
		require.Contains(t, pgtest.Value[string](node, checkPolicy("authenticated", "t", write)), `cannot set parameter "role"`)
	}
	require.NotEqual(t, "allowed", pgtest.Value[string](db, checkPolicy("none", "t", false)))
}

func TestPoliciesAreCheckedInADatabaseThatAllowsNoTemporaryObjects(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("revoke temporary on database " + db.Name + " from public; create policy open on realtime.messages to authenticated using (true)")
	node := db.As(db.NewRole("node", "in role pgcast_bridge"))
	require.Equal(t, "allowed", pgtest.Value[string](node, checkPolicy("authenticated", "t", false)))
	require.Equal(t, "denied", pgtest.Value[string](node, checkPolicy("anon", "t", false)))
}

func TestAnInstallRunsNothingThatOthersHavePutOnItsPath(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	db.Exec(`create function public.set_config(text, name, boolean) returns text language plpgsql as $$ begin raise 'a planted function ran'; end $$`)
	db.Install()
	db.Exec("drop schema realtime cascade")
	db.Exec(sql.Script(sql.Options{}))
}
