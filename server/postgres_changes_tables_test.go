package server_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWildcardsTakeFiltersAndAPartitionGoesByItsOwnName(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + `create table events (id int, owner text) partition by range (id);
		create table early partition of events for values from (0) to (10); create table late (owner text, id int);
		alter table events attach partition late default;
		alter table late enable row level security; create policy p on late using (owner = 'ann');
		create table plain (id int); grant select on events, early, late, plain to anon; alter publication supabase_realtime add table events, plain`)
	anySchema := follow(t, node, "", object{"schema": "*", "table": "notes", "filter": "owner=eq.ann"})
	anyTable := follow(t, node, "", object{"table": "*", "filter": "owner=eq.ann"})
	partition := follow(t, node, "", object{"table": "late", "filter": "id=in.(1,11,12,13)"})
	db.Exec(`insert into plain values (0); insert into events values (1, 'ann'), (11, 'bob'), (12, 'ann');
		insert into notes values (20, 'bob'), (21, 'ann'); insert into late values ('ann', 13)`)
	expectIDs(t, anySchema, 21)
	expectIDs(t, anyTable, 1, 12, 21, 13)
	frame := partition.Expect("postgres_changes")
	require.Equal(t, `late {"owner":"ann","id":12}`, frame.Get("data.table")+" "+frame.Get("data.record"))
	expectIDs(t, partition, 13)
}

func TestThePublicationsRowFilterAndOperationsAreHonoured(t *testing.T) {
	db, node := start(t)
	db.Exec(`create table posts (id int primary key, published bool); alter table posts replica identity full; grant select on posts to anon;
		alter publication supabase_realtime add table posts where (published)`)
	s := follow(t, node, "", object{"table": "posts"})
	db.Exec("insert into posts values (1, false), (2, true); update posts set published = not published where id = 2")
	expectChanges(t, s, `INSERT {"id":2,"published":true}`)
	require.Equal(t, "DELETE", s.Expect("postgres_changes").Get("data.type"))

	db.Exec("alter publication supabase_realtime set (publish = 'insert')")
	s = follow(t, node, "", object{"table": "posts"})
	db.Exec("insert into posts values (3, true); delete from posts; insert into posts values (4, true)")
	expectIDs(t, s, 3, 4)
}
