package server_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
)

func TestTheSecretKeyGetsEveryRow(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + ownNotes + "grant select on notes to service_role")
	s := follow(t, node, apptest.SecretKey, notes)
	db.Exec("insert into notes values (1, 'ann'), (2, 'bob')")
	expectIDs(t, s, 1, 2)
}

func TestAFiltersErrorTellsNothingOfAHiddenRow(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + ownNotes + "alter table notes add salary int, add tags json[]")
	// Comparing arrays of json raises, but only once a row gets that far.
	probe := object{"table": "notes", "filter": `salary=gt.100,tags=eq."{1}"`}
	ann, bob := follow(t, node, apptest.Token(t, "ann"), probe, object{"table": "notes", "filter": "id=eq.3"}), follow(t, node, apptest.Token(t, "bob"), probe)
	db.Exec("insert into notes values (1, 'bob', '', 500, '{1}'), (2, 'ann', '', 5, '{1}'), (3, 'ann', '', 5, null)")
	expectIDs(t, ann, 3)
	expectRejoin(t, bob, "MessagesMissed")
}

func TestARowThatLeavesASubscribersSightIsDeletedForIt(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + ownNotes + "insert into notes values (1, 'ann', 'draft'), (2, 'ann', 'final'), (3, 'bob', 'draft')")
	ann := apptest.Token(t, "ann")
	all, deletes := follow(t, node, ann, notes), follow(t, node, ann, object{"table": "notes", "event": "DELETE"})
	lookedUp, filtered := follow(t, node, ann, object{"table": "notes", "filter": "body=eq.draft"}), follow(t, node, ann, object{"table": "notes", "filter": "body=like.d%"})
	updates := follow(t, node, ann, object{"table": "notes", "event": "UPDATE"})
	db.Exec(`update notes set id = 11, owner = 'bob', body = 'hush' where id = 1; update notes set owner = 'bob', body = 'draft' where id = 2;
		update notes set owner = 'cy' where id = 3; update notes set owner = 'ann' where id = 3; delete from notes where id = 3`)
	const entered, deleted = `UPDATE {"id":3}{"id":3,"owner":"ann","body":"draft"}`, `DELETE {"id":3,"owner":"ann","body":"draft"}`
	expectChanges(t, all, `DELETE {"id":1}`, `DELETE {"id":2}`, entered, deleted)
	expectChanges(t, deletes, `DELETE {"id":1}`, `DELETE {"id":2}`, deleted)
	expectChanges(t, lookedUp, `DELETE {"id":1}`, entered, deleted)
	expectChanges(t, filtered, `DELETE {"id":1}`, entered, deleted)
	expectChanges(t, updates, entered)
}

const boardsAndCards = `create table boards (id int primary key);
	create table members (id serial primary key, board int references boards on delete cascade, subject text);
	create table cards (id int primary key, board int references boards on delete cascade, title text);
	create schema private;
	create function private.is_member(board int) returns bool language sql stable security definer
		return exists (select from members m where m.board = is_member.board and subject = realtime.subject());
	alter table boards enable row level security; create policy p on boards using (private.is_member(id));
	alter table members enable row level security; create policy p on members using (private.is_member(board));
	alter table cards enable row level security, replica identity full; create policy p on cards using (private.is_member(board));
	grant select on boards, members, cards to authenticated; alter publication supabase_realtime add table boards, members, cards;
	insert into boards values (1), (2); insert into members (board, subject) values (1, 'ann'), (2, 'bob'), (2, 'cy');
	insert into cards values (1, 1), (2, 1), (3, 2);`

func TestADeleteThatPoliciesCanNoLongerCheckMakesItsSubscribersReload(t *testing.T) {
	db, node := start(t)
	db.Exec(boardsAndCards)
	ann, bob, cy := apptest.Token(t, "ann"), apptest.Token(t, "bob"), apptest.Token(t, "cy")
	cards := object{"table": "cards"}
	member, stranger := follow(t, node, ann, cards), follow(t, node, bob, cards)
	ofBoard, ofOtherBoard := follow(t, node, ann, object{"table": "cards", "filter": "board=eq.1"}), follow(t, node, bob, object{"table": "cards", "filter": "board=eq.2"})
	boards := follow(t, node, ann, object{"table": "boards"})

	// While the board exists, the policy still tells who could read a card.
	db.Exec("delete from cards where id = 1; insert into cards values (4, 2)")
	expectChanges(t, member, `DELETE {"id":1}`)
	expectChanges(t, ofBoard, `DELETE {"id":1}`)
	expectIDs(t, stranger, 4)

	db.Exec("delete from boards where id = 1; insert into cards values (5, 2)")
	for _, s := range []*apptest.Socket{member, ofBoard, boards} {
		expectRejoin(t, s, "MessagesMissed")
	}
	expectIDs(t, ofOtherBoard, 4, 5)

	leaving, staying := follow(t, node, cy, object{"table": "members"}), follow(t, node, bob, object{"table": "members"})
	db.Exec("delete from members where subject = 'cy'")
	expectRejoin(t, leaving, "MessagesMissed")
	expectChanges(t, staying, `DELETE {"id":3}`)
}

func TestAPolicyOnTheTokenAloneNeverCausesAReload(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + `create table admins (subject text); grant select on admins to authenticated; alter table notes enable row level security;
		create policy p on notes using (owner = realtime.subject() or exists (select from admins where subject = realtime.subject()))`)
	s := follow(t, node, apptest.Token(t, "ann"), notes)
	db.Exec("insert into notes values (1, 'bob'); delete from notes; insert into notes values (2, 'ann')")
	expectIDs(t, s, 2)
}

func TestANewReaderNeverGetsTheValuesFromBeforeItWasGivenTheRow(t *testing.T) {
	db, node := start(t)
	db.Exec(boardsAndCards + "update cards set title = 'hush'")
	s := follow(t, node, apptest.Token(t, "dee"), object{"table": "cards"})
	db.Exec("update cards set title = 'redacted' where id = 1; delete from cards where id = 2; insert into members (board, subject) values (1, 'dee')")
	expectChanges(t, s, `UPDATE {"id":1}{"id":1,"board":1,"title":"redacted"}`, `DELETE {"id":2}`)
}

func TestLargeRowsLoseOnlyTheirLargestValues(t *testing.T) {
	db, node := start(t)
	db.Exec(notesTable + ownNotes + "alter table notes add title text default repeat('t', 100)")
	s := follow(t, node, apptest.Token(t, "ann"), notes)
	db.Exec("insert into notes values (0, 'bob', repeat('x', 4000000)); insert into notes select n, 'ann', repeat('x', n) from unnest('{600000, 1200000, 4000000}'::int[]) n")
	require.Len(t, s.Expect("postgres_changes").Get("data.record.body"), 600000)
	const tooLarge = `["Error 413: Payload Too Large"]`
	for _, id := range []string{"1200000", "4000000"} {
		frame := s.Expect("postgres_changes")
		require.Equal(t, `{"id":`+id+`,"owner":"ann","title":"`+strings.Repeat("t", 100)+`"}`+tooLarge, frame.Get("data.record")+frame.Get("data.errors"))
	}

	db.Exec("update notes set title = 'new' where id = 600000")
	frame := s.Expect("postgres_changes")
	require.Len(t, frame.Get("data.record.body"), 600000)
	require.Equal(t, `{"id":600000,"owner":"ann","title":"`+strings.Repeat("t", 100)+`"}`+tooLarge, frame.Get("data.old_record")+frame.Get("data.errors"))
}

func TestANewReaderNeverGetsValuesThatTheirOwnTransactionReplaced(t *testing.T) {
	db, node := start(t)
	db.Exec(boardsAndCards + "update cards set title = 'hush'")
	s := follow(t, node, apptest.Token(t, "dee"), object{"table": "cards"})
	db.Exec(`update cards set id = 11 where id = 1; update cards set title = 'redacted' where id = 11;
		insert into cards values (4, 1, 'hush'), (5, 1, 'hush'); update cards set title = 'redacted' where id = 4; update cards set board = 2 where id = 5;
		update cards set id = 12 where id = 2; delete from cards where id = 12; insert into members (board, subject) values (1, 'dee')`)
	const eleven, four = `{"id":11,"board":1,"title":"redacted"}`, `{"id":4,"board":1,"title":"redacted"}`
	expectChanges(t, s, `UPDATE {"id":1}`+eleven, `UPDATE {"id":11}`+eleven, `INSERT `+four, `UPDATE {"id":4}`+four,
		`DELETE {"id":5}`, `DELETE {"id":2}`, `DELETE {"id":12}`)

	db.Exec("alter table cards drop constraint cards_pkey, add primary key (id) deferrable; update cards set title = id where id = 4")
	s = follow(t, node, apptest.Token(t, "dee"), object{"table": "cards"})
	db.Exec("update cards set id = 15 - id where board = 1")
	expectChanges(t, s, `UPDATE {"id":11}{"id":4,"board":1,"title":"redacted"}`, `UPDATE {"id":4}{"id":11,"board":1,"title":"4"}`)
}
