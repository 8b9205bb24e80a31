package admin

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheRankingCoversFiveMinutesHoweverManyMessages(t *testing.T) {
	db, a := start(t)
	// The early topics take strict turns, and the newest 20,000 messages are all of the late one.
	db.Exec(`insert into realtime.messages (topic, extension, event, payload, direct, inserted_at)
		select case when n > 70000 then 'late' when n % 7 < 4 then 'first' else 'second' end, 'broadcast', 'e', '1', false,
			now() - interval '2 minutes' + n * interval '1 ms' from generate_series(1, 90000) n`)
	ranking := a.get("/topics").Get("items")
	require.JSONEq(t, `[["first", true, 0], ["second", true, 0], ["late", true, 0]]`, ranking.Get("#.[topic,estimated,per_second]").Raw)
	for i, messages := range []int{40000, 30000, 20000} {
		require.InEpsilon(t, messages, ranking.Array()[i].Get("messages").Int(), 0.03)
	}
}

func TestAFullLastPageHasNoNextOne(t *testing.T) {
	db, a := start(t)
	db.Exec(`insert into realtime.channels (pattern) select n from generate_series(1, 50) n;
		select realtime.send('{}', 'e', 't') from generate_series(1, 50);
		select realtime.add_webhook('hook:' || n, 'http://127.0.0.1:1') from generate_series(1, 50) n;
		insert into realtime.webhook_failures (webhook_id, id, failed_at, sent_at, message_id, attempts, private, topic, event)
		select 1, n, now() - n * interval '1 s', now(), gen_random_uuid(), 1, true, 't', 'e' from generate_series(1, 50) n;
		insert into realtime.webhook_attempts select 1, failed_at, message_id, 1, 500, 1, 'dead', 't', 'e' from realtime.webhook_failures`)
	for _, path := range []string{"/channels", "/messages", "/webhooks", "/webhooks/1/dead-letters", "/webhooks/1/log"} {
		require.JSONEq(t, `[50, null]`, a.get(path).Get("[items.#,next]").Raw, path)
	}
}

func TestUntilCoversWhatItNames(t *testing.T) {
	db, a := start(t)
	db.Exec(`insert into realtime.messages (topic, extension, event, payload, direct, inserted_at)
		select 't', 'broadcast', 'e', '1', false, unnest('{2099-01-02 09:10:17+00, 2099-01-02 09:11:00+00, 2099-01-03 00:00:00+00}'::timestamptz[])`)
	for until, found := range map[string]int{"2099-01-02T09:10:00Z": 0, "2099-01-02T09:10Z": 1, "2099-01-02T10:10%2B01:00": 1, "2099-01-02": 2} {
		require.Len(t, a.all("/messages?until="+until, "seq"), found, until)
	}
}
