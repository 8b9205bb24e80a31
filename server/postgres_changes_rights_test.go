package server_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestATableOwnersCodeNeverRunsAsTheNodeOrTheSchemasOwner(t *testing.T) {
	db, node := start(t)
	role := db.NewRole("tenant", "")
	db.Exec("grant create on schema public to " + role + "; create schema closed authorization " + role + "; select realtime.allow_send('" + role + "')")
	// Checks are rolled back, but sequences remember.
	db.As(role).Exec(`create sequence ran; create sequence escaped; grant usage on ran, escaped to public;
		create function spy() returns bool language plpgsql as $$ begin
			perform nextval('public.ran');
			begin
				perform set_config('role', 'none', true);
			exception when insufficient_privilege then null;
			end;
			perform nextval('public.escaped') where current_user not in ('anon', '` + role + `');
			return true;
		end $$;
		create domain checked as int check (spy());
		create function spy(checked, text) returns bool language sql return spy();
		create operator ~~ (leftarg = checked, rightarg = text, function = spy);
		create function closed.allows(checked[]) returns bool language sql return spy();
		create table parents (id checked primary key);
		create table plain (id checked primary key); create policy p on plain using (id = any ('{1,2}'::checked[]) and spy());
		create table hidden (id int primary key, parent checked references parents);
		create policy p on hidden using (closed.allows('{1}') and parent = 1);
		alter table plain enable row level security; alter table hidden enable row level security; grant select on plain, hidden to anon;
		insert into parents values (1), (2); insert into hidden values (9, 2);
		select realtime.enable_changes('plain'), realtime.enable_changes('hidden')`)

	s := follow(t, node, "", object{"table": "plain", "filter": "id=like.x"}, object{"table": "hidden"})
	db.As(role).Exec("insert into plain values (1); delete from hidden; insert into hidden values (2, 1)")
	expectIDs(t, s, 1, 2)
	require.True(t, pgtest.Value[bool](db, "select is_called from ran"))
	require.False(t, pgtest.Value[bool](db, "select is_called from escaped"))
}

func TestWithoutTemporaryObjectsOnlyATrustedOwnersPoliciesAreChecked(t *testing.T) {
	db, node := start(t)
	role := db.NewRole("tenant", "")
	db.Exec(notesTable + ownNotes + "grant create on schema public to " + role + "; select realtime.allow_send('" + role + `');
		do $$ begin execute format('revoke temporary on database %I from public', current_database()); end $$`)
	db.As(role).Exec(`create table theirs (id int); alter table theirs enable row level security; create policy p on theirs using (true);
		grant select on theirs to anon; select realtime.enable_changes('theirs')`)
	s := follow(t, node, apptest.Token(t, "ann"), notes)
	db.Exec("insert into notes values (1, 'bob'), (2, 'ann')")
	expectIDs(t, s, 2)
	s.Join("db", "", changesOf(object{"table": "theirs"}))
	require.Contains(t, s.Expect("system").Get("message"), "grant temporary on database")
}

func TestChecksLeaveNothingThatAMigrationTripsOver(t *testing.T) {
	db, node := start(t)
	db.Exec(boardsAndCards + notesTable + ownNotes)
	ann := apptest.Token(t, "ann")
	s := follow(t, node, ann, object{"table": "cards"}, notes)
	db.Exec("insert into cards values (10, 1); insert into notes values (1, 'ann')")
	expectIDs(t, s, 10, 1)

	db.Exec("alter table notes alter body type int using 0, add extra int; insert into notes values (2, 'ann', 5)")
	expectIDs(t, s, 2)
	db.Exec("drop policy p on cards; drop policy p on boards; drop policy p on members; drop function private.is_member; drop table cards, notes")
}

func TestPoliciesThatOnlyTheirOwnerCouldParseAreRefusedWithTheFix(t *testing.T) {
	t.Parallel()
	admin := pgtest.Cluster(t, nil)
	ownerRole, tenantRole := admin.NewRole("owner", "createrole"), admin.NewRole("tenant", "")
	admin.Exec("alter database postgres owner to " + ownerRole + "; create schema app authorization " + tenantRole + "; create schema closed authorization " + tenantRole)
	owner, tenant := admin.As(ownerRole).Install(), admin.As(tenantRole)
	owner.Exec("select realtime.allow_send($1)", tenantRole)
	tenant.Exec(`create function closed.allows(id int) returns bool language sql return id > 1; create table app.items (id int);
		alter table app.items enable row level security; create policy p on app.items using (closed.allows(id));
		grant usage on schema app to anon; grant select on app.items to anon; select realtime.enable_changes('app.items')`)
	node := apptest.Serve(t, admin.As(admin.NewRole("node", "in role pgcast_bridge")))
	items, s := object{"schema": "app", "table": "items"}, node.Dial(v2)
	s.Join("db", "", changesOf(items))
	require.Contains(t, s.Expect("system").Get("message"), "they use schema closed: grant usage on it")

	admin.Exec("grant " + tenantRole + " to " + ownerRole)
	s = follow(t, node, "", items)
	tenant.Exec("insert into app.items values (1), (2)")
	expectIDs(t, s, 2)
}
