package server_test

import (
	"net/http"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func historyPage(t *testing.T, node *apptest.Node, token, query string) gjson.Result {
	t.Helper()
	response := node.Request(http.MethodGet, "/realtime/v1/history/a?private=true&"+query, "", "Authorization", "Bearer "+token)
	require.Equal(t, http.StatusOK, response.Status, response.Body)
	require.True(t, gjson.Valid(response.Body))
	return gjson.Parse(response.Body)
}

// wholeHistory follows the pages of topic a from a cursor back to the first, and returns the events in order.
func wholeHistory(t *testing.T, node *apptest.Node, token, before string, limit int) (events []string, pages int) {
	t.Helper()
	for more := true; more; pages++ {
		page := historyPage(t, node, token, "limit="+strconv.Itoa(limit)+"&before="+before)
		var older []string
		for _, event := range page.Get("messages.#.event").Array() {
			older = append(older, event.Str)
		}
		events, before = append(older, events...), page.Get("next").Str
		more = before != ""
	}
	return events, pages
}

func numbers(first, last int) (all []string) {
	for n := first; n <= last; n++ {
		all = append(all, strconv.Itoa(n))
	}
	return all
}

func TestAReplayThatWasCutSaysSoAndHistoryHasTheRest(t *testing.T) {
	db, node := start(t)
	commitLate := db.Begin("select realtime.send('{}', 'late', 'a')")
	sendNumbered(db, "a", 1, 1201, 0)
	sendPublic(db, "a", "public")

	s := node.Dial(v2)
	reply := s.Join("a", apptest.SecretKey, replaying(object{"since": 0, "limit": 5000}))
	require.Equal(t, "true", reply.Get("response.replay.truncated"))
	first := s.ExpectBroadcast("202")
	require.Equal(t, []string{"true", reply.Get("response.replay.before")}, []string{first.Get("meta.truncated"), first.Get("meta.before")})
	require.Empty(t, expectNumbered(s, 203, 1201).Get("meta.truncated"))

	// A message with an early number that commits after the join comes live, and so not in the pages too.
	commitLate()
	s.ExpectBroadcast("late")
	events, pages := wholeHistory(t, node, apptest.SecretKey, first.Get("meta.before"), 67)
	require.Equal(t, numbers(1, 201), events)
	require.Equal(t, 3, pages)

	sendNumbered(db, "b", 1, 25, 0)
	whole := node.Dial(v1)
	require.JSONEq(t, `{"truncated": false, "before": null}`, whole.Join("b", apptest.SecretKey, replaying(object{"since": 0})).Get("response.replay"))
	require.Empty(t, whole.ExpectBroadcast("1").Get("meta.truncated"))
}

func TestHistoryPages(t *testing.T) {
	db, node := start(t)
	insertAged(db, "1", "2 hours", true)
	sendNumbered(db, "a", 2, 5, 1_500_000)
	db.Exec("select realtime.send_binary('hi', '6', 'a')")

	events, pages := wholeHistory(t, node, apptest.SecretKey, "", 1000)
	require.Equal(t, numbers(1, 6), events)
	require.Equal(t, 2, pages, "a page ends at 4 MiB")

	newest := historyPage(t, node, apptest.SecretKey, "limit=1")
	require.JSONEq(t, `{"_binary": "aGk="}`, newest.Get("messages.0.payload").Raw)
	require.Equal(t, pgtest.Value[string](db, "select id::text from realtime.messages where event = '6'"), newest.Get("messages.0.meta.id").Str)
	require.Empty(t, historyPage(t, node, apptest.SecretKey, "since="+strconv.FormatInt(newest.Get("messages.0.meta.inserted_at").Int()+1, 10)).Get("messages").Array())
	sendPrivate(db, "a", "7")
	s := node.Dial(v2)
	require.Equal(t, "false", resume(s, "a", newest.Get("cursor").Str).Get("response.gap"))
	s.ExpectBroadcast("7")

	for path, status := range map[string]int{
		"a":                         http.StatusBadRequest,
		"a?private=true&limit=0":    http.StatusUnprocessableEntity,
		"a?private=true&limit=1001": http.StatusUnprocessableEntity,
		"a?private=true&since=x":    http.StatusUnprocessableEntity,
		"a?private=true&before=x":   http.StatusBadRequest,
		"b?private=true&before=" + newest.Get("next").Str: http.StatusBadRequest,
	} {
		require.Equal(t, status, node.Request(http.MethodGet, "/realtime/v1/history/"+path, "", "apikey", apptest.SecretKey).Status, path)
	}
	require.Equal(t, http.StatusForbidden, node.Request(http.MethodGet, "/history/a?private=true", "", "apikey", apptest.Token(t, "eve")).Status)
	require.Equal(t, http.StatusUnauthorized, node.Request(http.MethodGet, "/history/a?private=true", "").Status)
}

// membersSince lets each subject in table members read what was sent since it was added.
func membersSince(db *pgtest.DB, condition string) {
	db.Exec(`create table members (subject text, since timestamptz default clock_timestamp());
		grant select on members to authenticated;
		create function sent_at(m realtime.messages) returns timestamptz language sql return m.inserted_at;
		create policy reads on realtime.messages for select to authenticated
			using (exists (select from members where subject = realtime.subject() and ` + condition + `))`)
}

func TestThePastHasOnlyRowsThatTheRoleCouldSelect(t *testing.T) {
	t.Parallel()
	for name, condition := range map[string]string{
		"a column":  "since <= inserted_at",
		"whole row": "since <= sent_at(messages)",
		"an error":  "1 / (since <= inserted_at)::int = 1",
	} {
		t.Run(name, func(t *testing.T) {
			db, node := start(t)
			membersSince(db, condition)
			if name != "an error" {
				db.Exec("insert into members values ('ann')")
			}
			oldCursor := resume(node.Dial(v2), "a", "").Get("response.cursor")
			sendNumbered(db, "a", 1, 40, 0)
			db.Exec("insert into members values ('bob')")
			newCursor := resume(node.Dial(v2), "a", "").Get("response.cursor")
			sendNumbered(db, "a", 41, 45, 0)
			bob := apptest.Token(t, "bob")

			s := node.Dial(v2)
			require.Equal(t, "false", s.Join("a", bob, replaying(object{"since": 0})).Get("response.replay.truncated"))
			expectNumbered(s, 41, 45)
			events, _ := wholeHistory(t, node, bob, "", 2)
			require.Equal(t, numbers(41, 45), events)

			for cursor, gap := range map[string]string{oldCursor: "true", newCursor: "false"} {
				require.Equal(t, gap, s.Join("a", bob, resumeAfter(cursor)).Get("response.gap"))
				expectNumbered(s, 41, 45)
			}
			stream := node.Events("/sse/a?private=true&after="+oldCursor, "apikey", bob)
			require.Equal(t, []string{"pgcast:gap", "41"}, []string{stream.Next().Name, stream.Next().Name})

			if name != "an error" {
				require.Equal(t, "false", s.Join("a", apptest.Token(t, "ann"), resumeAfter(oldCursor)).Get("response.gap"))
				expectNumbered(s, 1, 45)
			}
		})
	}
}

func TestAResumeReportsARowThatIsHiddenFarIntoIt(t *testing.T) {
	db, node := start(t)
	db.Exec(`create function pause(event text) returns boolean language sql
			return event is distinct from 'slow' or pg_sleep(1.1) is not null;
		create policy reads on realtime.messages for select to authenticated using (event is distinct from 'secret' and pause(event))`)
	ann := apptest.Token(t, "ann")
	cursor := resume(node.Dial(v2), "a", "").Get("response.cursor")
	sendNumbered(db, "a", 1, 1100, 0)
	sendPrivate(db, "a", "secret")
	sendPrivate(db, "a", "last")
	s := node.Dial(v2)
	require.Equal(t, "true", s.Join("a", ann, resumeAfter(cursor)).Get("response.gap"))
	expectNumbered(s, 1, 1100)
	s.ExpectBroadcast("last")

	// With slow policies the reply cannot wait for the last page. The join then ends before it, and the next has the gap.
	db.Exec("update realtime.messages set event = 'slow' where event in ('1', '1000')")
	reply := s.Join("a", ann, resumeAfter(cursor))
	require.Equal(t, "false", reply.Get("response.gap"))
	s.ExpectBroadcast("slow")
	expectNumbered(s, 2, 999)
	cursor = s.ExpectBroadcast("slow").Get("meta.cursor")
	expectRejoin(t, s, "MessagesMissed")
	require.Equal(t, "true", s.Join("a", ann, resumeAfter(cursor)).Get("response.gap"))
	expectNumbered(s, 1001, 1100)
	s.ExpectBroadcast("last")
}

func TestPoliciesOnThePastKeepTheirRoleAndLeaveNoTrace(t *testing.T) {
	db, node := start(t)
	db.Exec(`create table visits (event text); grant insert on visits to authenticated;
		create function visit(event text) returns boolean language plpgsql as $$
		begin
			insert into visits values (event);
			if event = 'changes role' then perform set_config('role', 'none', true); end if;
			return true;
		end $$;
		create policy reads on realtime.messages for select to authenticated using (visit(event))`)
	sendPrivate(db, "a", "plain")
	sendPrivate(db, "a", "changes role")
	events, _ := wholeHistory(t, node, apptest.Token(t, "ann"), "", 10)
	require.Equal(t, []string{"plain"}, events)
	require.Zero(t, pgtest.Value[int](db, "select count(*) from visits"))
}

func TestUsualPoliciesNeedNoCheckOfEachRow(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	grantByTable(db)
	db.Exec(`create policy others on realtime.messages for select to anon using (event is null);
		create policy sends on realtime.messages for insert to authenticated with check (event is null);
		create policy rooms on realtime.messages for select using (private and topic like 'room:%' and (select auth.uid()) is not null)`)
	const query = "select by_policy from realtime._history_restrictions('a', $1)"
	require.False(t, pgtest.Value[bool](db, query, "authenticated"))
	require.True(t, pgtest.Value[bool](db, query, "anon"))
}
