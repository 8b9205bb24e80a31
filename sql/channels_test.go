package sql_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

// channelRights probes a topic, and gives an r if the client may read it and a w if it may write.
func channelRights(t *testing.T, db *pgtest.DB, role, subject, topic, extension string) (rights string) {
	t.Helper()
	for _, right := range []string{"r", "w"} {
		verdict := pgtest.Value[string](db, `select (realtime._check_policies(array[$1], array[jsonb_build_object('sub', $2::text)::text],
			array[$2], array['{}'], array[$3], array[$4], array[$5::boolean]))[1]`,
			role, subject, topic, extension, right == "w")
		require.Contains(t, []string{"allowed", "denied"}, verdict)
		if verdict == "allowed" {
			rights += right
		}
	}
	return rights
}

func TestPatternsAreFoundByPrefixAndHaveOneWildcard(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	random := rand.New(rand.NewPCG(1, 2))
	word := func() string {
		letters := []string{"a", "A", "é", "_", `\`, "%", ":", strings.Repeat("x", 70)}
		var text strings.Builder
		for range 1 + random.IntN(4) {
			text.WriteString(letters[random.IntN(len(letters))])
		}
		return text.String()
	}
	patterns := map[string]*regexp.Regexp{}
	for len(patterns) < 200 {
		pattern := word()
		patterns[pattern] = regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), "%", ".*") + "$")
		db.Exec("insert into realtime.channels (pattern) values ($1) on conflict do nothing", pattern)
	}
	for range 300 {
		topic := word()
		var wanted []string
		for pattern, matcher := range patterns {
			if matcher.MatchString(topic) {
				wanted = append(wanted, pattern)
			}
		}
		require.ElementsMatch(t, wanted, pgtest.Value[[]string](db, `select array(select pattern from realtime.channels
			where prefix = any (realtime._topic_prefixes($1)) and realtime._pattern_matches(pattern, $1))`, topic), topic)
	}
}

func TestABadChannelIsRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	for row, cause := range map[string]string{
		"(pattern) values (null)":                      "is NULL",
		"(pattern) values ('')":                        "is empty",
		"(pattern) values ('order:*')":                 "not a wildcard",
		"(pattern) values ('order:% ')":                "white space",
		"(pattern) values (repeat('x', 1001))":         "over 1000 bytes",
		"(pattern) values ('a'), ('a')":                "channel_pattern_is_unique",
		"(pattern, access) values ('a', 'open')":       "access_is_policies_subscribe_or_publish",
		"(pattern, max_payload_bytes) values ('a', 0)": "max_payload_bytes_is_from_1_to_3000000",
	} {
		require.ErrorContains(t, db.Try("insert into realtime.channels "+row), cause)
	}
}

func TestTheMostLiteralChannelDecidesAndTheStricterOnATie(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`insert into realtime.channels (pattern, access, enabled) values
		('room:%', 'publish', true), ('room:news:%', 'subscribe', true), ('room:staff', 'policies', true), ('room:old%', 'publish', false),
		('tie:a%', 'publish', true), ('tie:%b', 'subscribe', true), ('tie:%c', 'publish', false), ('a_b', 'publish', true)`)
	for topic, rights := range map[string]string{
		"room:1": "rw", "room:1:2": "rw", "room:news:1": "r", "room:staff": "", "room:old:1": "", "Room:1": "", "other": "",
		"tie:a": "rw", "tie:ab": "r", "tie:ac": "", "a_b": "rw", "axb": "",
	} {
		require.Equal(t, rights, channelRights(t, db, "authenticated", "ann", topic, "broadcast"), topic)
		require.Equal(t, rights, channelRights(t, db, "authenticated", "ann", topic, "presence"), topic)
		require.NotContains(t, channelRights(t, db, "authenticated", "ann", topic, "persistence"), "w", topic)
	}
}

func TestAnOpenChannelIsOpenOnlyToSignedInClients(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	login, custom := db.NewRole("login", ""), db.NewRole("custom", "")
	db.Exec(fmt.Sprintf(`insert into realtime.channels (pattern, access) values ('%%', 'publish');
		grant select on realtime.messages to %s, %s; grant %[2]s to pgcast_bridge;
		alter table realtime.channels enable row level security;
		create policy visible on realtime.channels for select using (true)`, login, custom))
	for role, rights := range map[string]string{"authenticated": "rw", custom: "rw", "anon": "", login: ""} {
		require.Equal(t, rights, channelRights(t, db, role, "ann", "room", "broadcast"), role)
	}
	require.ErrorContains(t, db.Try("set local role anon; select pattern from realtime.channels"), "permission denied")
	require.ErrorContains(t, db.Try("set local role authenticated; update realtime.channels set enabled = false"), "permission denied")
	require.ErrorContains(t, db.Try(`set local role authenticated;
		insert into realtime.messages (topic, extension, event, payload, sender) values ('room', 'broadcast', 'e', '{}', 'bob')`), "permission denied")
}

func TestPoliciesNarrowAnOpenChannel(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`insert into realtime.channels (pattern, access) values ('%', 'publish'), ('user:%', 'publish');
		alter table realtime.channels enable row level security;
		create policy own on realtime.channels for select to authenticated
			using (pattern = '%' or realtime.channel_name() = 'user:' || realtime.subject());
		create policy muted on realtime.messages as restrictive for insert to authenticated with check (realtime.subject() <> 'bob');
		select realtime.publish('user:bob', 'e', '{}')`)
	require.Equal(t, "rw", channelRights(t, db, "authenticated", "ann", "user:ann", "broadcast"))
	require.Equal(t, "r", channelRights(t, db, "authenticated", "bob", "user:bob", "broadcast"))
	require.Empty(t, channelRights(t, db, "authenticated", "ann", "user:bob", "broadcast"), "the looser channel must not take over")

	conn := db.Conn()
	_, err := conn.Exec(t.Context(), "set role authenticated; set request.jwt.claim.sub = 'ann'; set realtime.topic = 'user:ann'")
	require.NoError(t, err)
	var visible int
	require.NoError(t, conn.QueryRow(t.Context(), "select count(*) from realtime.messages").Scan(&visible))
	require.Zero(t, visible, "the right to one topic shows no other's rows")
}

func TestPoliciesHideNoChannelFromAnOwnerWhoIsNoSuperuser(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	role := db.NewRole("owner", "")
	db.Exec(fmt.Sprintf("grant create on database %s to %s; grant pgcast_bridge to %[2]s", db.Name, role))
	owner := db.As(role).Install()
	owner.Exec(`insert into realtime.channels (pattern, access) values ('%', 'publish'), ('staff', 'policies');
		alter table realtime.channels enable row level security;
		create policy loose on realtime.channels for select using (pattern = '%')`)
	require.Equal(t, "rw", channelRights(t, owner, "authenticated", "ann", "room", "broadcast"))
	require.Empty(t, channelRights(t, owner, "authenticated", "ann", "staff", "broadcast"))

	owner.Exec("alter table realtime.channels force row level security")
	require.Contains(t, pgtest.Value[string](owner, checkPolicy("authenticated", "staff", false)),
		`would be affected by row-level security policy for table "channels"`)
}

func TestADisabledChannelIsClosedWhateverThePoliciesSay(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(`insert into realtime.channels (pattern, enabled) values ('room:%', false), ('room:kept', true);
		create policy everybody on realtime.messages to authenticated using (true) with check (true)`)
	require.Empty(t, channelRights(t, db, "authenticated", "ann", "room:1", "broadcast"))
	require.Equal(t, "rw", channelRights(t, db, "authenticated", "ann", "room:kept", "broadcast"))
	require.Equal(t, "rw", channelRights(t, db, "authenticated", "ann", "other", "broadcast"))
	require.Equal(t, "rw", channelRights(t, db, "service_role", "", "room:1", "broadcast"))
	db.Exec("set local role authenticated; select realtime.send('{}', 'e', 'room:1')")
}

func TestPublishInsistsOnAnEnabledChannelAndTheRightToSend(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("insert into realtime.channels (pattern, enabled) values ('order:%', true), ('order:old', false)")
	role := db.NewRole("app", "")
	app := db.As(role)
	require.ErrorContains(t, app.Try("select realtime.publish('order:1', 'paid', '{}')"), "no row-level security policy lets role")
	db.Exec("select realtime.allow_send($1)", role)
	require.ErrorContains(t, app.Try("select realtime.publish('invoice:1', 'paid', '{}')"), `no channel matches "invoice:1"`)
	require.ErrorContains(t, app.Try("select realtime.publish('order:old', 'paid', '{}')"), `channel "order:old" is disabled`)
	require.True(t, pgtest.Value[bool](app, "select realtime.publish(null, 'paid', '{}') is null"))

	id := pgtest.Value[string](app, `select realtime.publish('order:1', 'paid', '{"id": 1}')::text`)
	require.Equal(t, id+` order:1 paid {"id": 1} t`,
		pgtest.Value[string](db, "select string_agg(concat_ws(' ', id, topic, event, payload, private, sender), ',') from realtime.messages"))
}

func TestAChangeToChannelsRevokesNoMoreThanItMust(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	revoked := func(change string) []string {
		db.Exec("delete from realtime.signals;" + change)
		return pgtest.Value[[]string](db, "select array(select coalesce(payload ->> 'pattern', nullif(topic, ''), 'all') from realtime.signals order by seq)")
	}
	require.Equal(t, []string{"a:%", "b"}, revoked("insert into realtime.channels (pattern) values ('a:%'), ('b')"))
	require.Empty(t, revoked("update realtime.channels set description = 'words', enabled = true"))
	require.ElementsMatch(t, []string{"b", "c%"}, revoked("update realtime.channels set pattern = 'c%' where pattern = 'b'"))
	require.Equal(t, []string{"a:%"}, revoked("delete from realtime.channels where pattern = 'a:%'"))
	many := revoked("insert into realtime.channels (pattern) select n || ':%' from generate_series(1, 500) n")
	require.Equal(t, []string{"100:%", "all"}, many[99:])
	require.Equal(t, []string{"all"}, revoked("truncate realtime.channels"))
}

func TestFindingAChannelReadsFewOf10000(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	conn := db.Conn()
	// The plans are made while the table is empty, as a bridge's may be.
	probe := checkPolicy("authenticated", "org:77:chat", false)
	_, err := conn.Exec(t.Context(), "analyze realtime.channels;"+strings.Repeat(probe+";", 10))
	require.NoError(t, err)
	db.Exec("insert into realtime.channels (pattern, access, enabled) select 'org:' || n || ':%', 'subscribe', n % 2 = 1 from generate_series(1, 10000) n")

	_, err = conn.Exec(t.Context(), "begin")
	require.NoError(t, err)
	var verdict string
	var rows int
	require.NoError(t, conn.QueryRow(t.Context(), probe).Scan(&verdict))
	require.NoError(t, conn.QueryRow(t.Context(),
		"select seq_tup_read + idx_tup_fetch from pg_stat_xact_user_tables where relid = 'realtime.channels'::regclass").Scan(&rows))
	require.Equal(t, "allowed", verdict)
	require.Positive(t, rows)
	require.Less(t, rows, 10)
}
