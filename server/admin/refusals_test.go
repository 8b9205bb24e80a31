package admin

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestARefusalNamesItsFieldAndChangesNothing(t *testing.T) {
	db, a := start(t)
	const hook = `"channel": "t", "url": "http://127.0.0.1:1"`
	a.expect(200, "POST", "/webhooks", `{`+hook+`, "events": ["paid"], "headers": {"X-Key": "1"}}`)
	a.expect(200, "POST", "/webhooks/1/rotate", "")
	channel := "/channels/" + a.expect(201, "POST", "/channels", `{"pattern": "a"}`).Get("id").Str
	const everything = "select concat(w, c, s) from realtime.webhooks w, realtime.channels c, realtime.settings s"
	before := pgtest.Value[string](db, everything)

	for _, c := range []struct {
		status               int
		request, body, field string
	}{
		{409, "POST /webhooks", `{` + hook + `}`, "url"},
		{422, "POST /webhooks", `{"channel": "t*", "url": "http://127.0.0.1:1"}`, "channel"},
		{422, "POST /webhooks", `{"channel": "u", "url": "nowhere"}`, "url"},
		{422, "POST /webhooks", `{"channel": "u", "url": "http://127.0.0.1:1", "events": ["all"]}`, "events"},
		{422, "PATCH /webhooks/1", `{"events": ["paid, refunded"]}`, "events"},
		{422, "PATCH /webhooks/1", `{"events": ["order.*"]}`, "events"},
		{422, "PATCH /webhooks/1", `{"events": ["paid\uff0crefunded"]}`, "events"},
		{422, "PATCH /webhooks/1", `{"events": ["paid\u3001refunded"]}`, "events"},
		{422, "PATCH /webhooks/1", `{"events": ["\u201cpaid\u201d"]}`, "events"},
		{422, "PATCH /webhooks/1", `{"events": ["paid\u200b"]}`, "events"},
		{422, "PATCH /webhooks/1", `{"events": ["\ufeffpaid"]}`, "events"},
		{422, "PATCH /webhooks/1", `{"events": "paid"}`, "events"},
		{422, "PATCH /webhooks/1", `{"header_changes": {"X-Key": 1}}`, "header_changes"},
		{422, "PATCH /webhooks/1", `{"header_changes": []}`, "header_changes"},
		{422, "PATCH /webhooks/1", `{"concurrency": 0}`, "concurrency"},
		{422, "PATCH /webhooks/1", `{"concurrency": 1e12}`, "concurrency"},
		{409, "PATCH /webhooks/1", `{"events": [], "expected": {"events": ["old"]}}`, "events"},
		{409, "POST /webhooks/1/rotate", `{}`, "end_overlap"},
		{422, "POST /webhooks/1/rotate", `{"overlap": "1m"}`, "overlap"},
		{422, "POST /webhooks/1/redeliver", `{"message_id": "7"}`, "message_id"},
		{409, "POST /channels", `{"pattern": "a"}`, "pattern"},
		{422, "PATCH " + channel, `{"max_payload_bytes": 0}`, "max_payload_bytes"},
		{409, "PATCH " + channel, `{"access": "publish", "expected": {"access": "subscribe"}}`, "access"},
		{422, "PATCH /channels/7", `{}`, "id"},
		{422, "PATCH /settings", `{"retention": "12M"}`, "retention"},
		{422, "PATCH /settings", `{"retention": "9999 years"}`, "retention"},
		{422, "PATCH /settings", `{"retention": "999999999 years"}`, "retention"},
		{422, "PATCH /settings", `{"webhook_retention": "1 min"}`, "webhook_retention"},
		{409, "PATCH /settings", `{"retention": "1 day", "expected": {"retention": "2 days"}}`, "retention"},
		{422, "GET /messages?since=2027-02-30", "", "since"},
		{422, "GET /messages?cursor=x", "", "cursor"},
		{422, "POST /messages", `{"topic": "", "event": "e", "payload": 1}`, "topic"},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		refusal := a.expect(c.status, method, path, c.body)
		require.Equal(t, c.field, refusal.Get("field").Str, "%s %s: %s", c.request, c.body, refusal.Raw)
		require.NotRegexp(t, "violates|syntax|out of range|malformed|whsec_", refusal.Get("error").Str)
	}
	require.NotContains(t, a.expect(409, "PATCH", "/webhooks/1", `{"expected": {"secret": ""}}`).Raw, "whsec_")
	require.Equal(t, before, pgtest.Value[string](db, everything))

	unworded := pgtest.Value[[]string](db, `select array_agg(conname::text) from pg_constraint
		where conrelid in ('realtime.channels'::regclass, 'realtime.settings'::regclass) and contype in ('c', 'u') and conname ~ 'retention|pattern|access|bytes'`)
	for _, constraint := range unworded {
		require.Contains(t, constraintText, constraint)
	}
}

func TestADurationHasOneReadingOrIsRefused(t *testing.T) {
	_, a := start(t)
	path := func(value string) string { return "/duration?value=" + url.QueryEscape(value) }
	for _, ambiguous := range []string{"12M", "12 m", "1h30m", "7", "1 day 12", "12:30", "1,5 days", "1.000 days", "-1 day", "3 days ago", "p1m", "P", "forever"} {
		require.Equal(t, "value", a.expect(422, "GET", path(ambiguous), "").Get("field").Str, ambiguous)
	}
	const hour, day = 3600, 86400
	requireShape(t, "Understood", a.get(path("0")))
	for value, seconds := range map[string]int{"0": 0, "72:00:00": 72 * hour, "1 Day, 2 HRS": day + 2*hour, "1.5d": 36 * hour, "P1M": 30 * day, "PT1M": 60} {
		require.EqualValues(t, seconds, a.get(path(value)).Get("seconds").Int(), value)
	}

	random := rand.New(rand.NewPCG(1, 2))
	units := map[int][]string{
		1: {"s", "sec", "seconds"}, 60: {"min", "mins", "minute"}, hour: {"h", "hr", "hours"}, day: {"d", "days"}, 7 * day: {"w", "week"}, 30 * day: {"mon", "months"},
	}
	for range 50 {
		value, seconds := "", 0
		for _, size := range []int{30 * day, 7 * day, day, hour, 60, 1} {
			if amount := 1 + random.IntN(11); size == 1 || random.IntN(2) == 0 {
				value += fmt.Sprintf("%d%s%s ", amount, " "[:random.IntN(2)], units[size][random.IntN(len(units[size]))])
				seconds += amount * size
			}
		}
		understood := a.get(path(value))
		require.EqualValues(t, seconds, understood.Get("seconds").Int(), value)
		require.EqualValues(t, seconds, a.get(path(understood.Get("text").Str)).Get("seconds").Int(), "what the API gives, it takes")
	}
}
