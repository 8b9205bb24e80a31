package admin

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
)

const pageSize = 50

var operations = slices.Concat(installation, messages, channels, webhooks)

// paged returns a query for the first page of a table expression named "listed". The last column of the order is the key,
// and rows with equal keys stay on one page. "next" is the page's last key if more rows follow, or else the SQL in otherwise.
func paged(order, otherwise string) string {
	terms := strings.Fields(order)
	key, last, beyond := terms[len(terms)-2], "max", ">"
	if strings.HasSuffix(order, "desc") {
		last, beyond = "min", "<"
	}
	return fmt.Sprintf(`select jsonb_build_object('items', items,
			'next', coalesce((select last_key from listed where %[2]s %[4]s last_key order by %[1]s limit 1), %[6]s))
		from (select coalesce(jsonb_agg(to_jsonb(page) - 'prefix' order by %[1]s), '[]') as items, %[3]s(%[2]s) as last_key
			from (select * from listed order by %[1]s fetch first %[5]d rows with ties) page) gathered`,
		order, key, last, beyond, pageSize, otherwise)
}

// list answers with all rows of a query, which must have a limit of its own.
func list(query string) string {
	return "select jsonb_build_object('items', coalesce(jsonb_agg(item), '[]')) from (" + query + ") item"
}

// unchanged is a table expression that locks a row, and fails if the row's values are not those of the field "expected".
func unchanged(query string) string {
	return "locked as materialized (" + query + ` for update),
		unchanged as materialized (select realtime._require_unchanged(to_jsonb(locked), expected) from locked, input)`
}

const settingsColumns = "retention, webhook_retention, webhook_log_retention, notify, paused"

var installation = []operation{{
	method: http.MethodGet, path: "/status", asNode: true,
	query: `select to_jsonb(s) || jsonb_build_object('lag', extract(epoch from lag), 'retention', extract(epoch from retention),
		'webhook_overdue', extract(epoch from webhook_overdue), 'webhook_enqueue_lag', extract(epoch from webhook_enqueue_lag),
		'stored_per_second', realtime._stored_per_second(),
		'nodes', (select coalesce(jsonb_agg(n order by started_at), '[]') from realtime.node_status n),
		'silent_nodes', (select coalesce(jsonb_agg(n order by started_at), '[]') from realtime._silent_nodes() n)) from realtime.status s`,
}, {
	method: http.MethodGet, path: "/topics",
	query: list("select * from realtime._rank_topics()"),
}, {
	method: http.MethodGet, path: "/duration", input: "value interval!",
	query: "select jsonb_build_object('text', value, 'seconds', extract(epoch from value)) from input",
}, {
	method: http.MethodGet, path: "/settings",
	query: "select to_jsonb(s) from (select " + settingsColumns + " from realtime.settings) s",
}, {
	method: http.MethodPatch, path: "/settings",
	input: "retention interval, webhook_retention interval, webhook_log_retention interval, expected object",
	with: unchanged("select "+settingsColumns+" from realtime.settings") + `, changed as (update realtime.settings set
		retention = coalesce((select retention from input), retention),
		webhook_retention = coalesce((select webhook_retention from input), webhook_retention),
		webhook_log_retention = coalesce((select webhook_log_retention from input), webhook_log_retention)
		from unchanged returning ` + settingsColumns + ")",
	query: "select to_jsonb(changed) from changed",
}, {
	method: http.MethodGet, path: "/policies",
	query: list(`select tablename as "table", policyname as name, cmd as command, permissive = 'PERMISSIVE' as permissive, roles,
		qual as "using", with_check, policyname ~ '^[_~]?pgcast_' as shipped
		from pg_policies where schemaname = 'realtime' and tablename in ('messages', 'channels') order by shipped, 1 desc, 2 limit 1000`),
}, {
	method: http.MethodGet, path: "/tables", input: "cursor text",
	with: `listed as (select t.*, (select paused from realtime.settings) as all_paused
		from realtime._sending_tables() t, input where cursor is null or "table" > cursor)`,
	query: paged(`"table" asc`, "null"),
}, {
	method: http.MethodPatch, path: "/tables/:table", input: `"table" text!, paused boolean!`, status: http.StatusNoContent,
	query: `select '' from input where realtime._pause_table("table", paused)`,
}}

// endOfUntil makes a time that is given without seconds cover its whole minute, and a date its whole day.
const endOfUntil = `until + case
	when $1::text::jsonb ->> 'until' ~ '[Tt ][0-9]{2}:[0-9]{2}:' then interval '0'
	when $1::text::jsonb ->> 'until' ~ ':' then '59.999999 seconds' else '86399.999999 seconds' end`

var messages = []operation{{
	method: http.MethodGet, path: "/messages",
	input: "topic text, event text, since timestamptz, until timestamptz, id uuid, cursor bigint",
	query: "select to_jsonb(found) from input, realtime.search_messages(topic, event, since, " + endOfUntil + ", id, cursor) found",
}, {
	method: http.MethodPost, path: "/messages", input: "topic text!, event text!, payload jsonb!, private boolean", status: http.StatusNoContent,
	// realtime.send only warns about what it cannot send, so the check comes first.
	query: "select realtime.send(payload, event, topic, coalesce(private, true))::text from input, realtime._require_sendable(payload, event, topic)",
}, {
	method: http.MethodGet, path: "/messages/:seq", input: "seq bigint!",
	query: "select realtime._stored_message(seq) from input",
}}

const channelFields = "description text, enabled boolean, access text, store_client_messages boolean, max_payload_bytes integer"

var channels = []operation{{
	method: http.MethodGet, path: "/channels", input: "search text, cursor text",
	with: `listed as not materialized (select * from realtime.channels where pattern > (select coalesce(cursor, '') from input)
		and strpos(lower(pattern), (select lower(coalesce(search, '')) from input)) > 0)`,
	query: paged("pattern asc", "null"),
}, {
	method: http.MethodPost, path: "/channels", input: "pattern text!, " + channelFields, status: http.StatusCreated,
	with: `made as (insert into realtime.channels (pattern, description, enabled, access, store_client_messages, max_payload_bytes)
		select pattern, description, coalesce(enabled, true), coalesce(access, 'policies'), coalesce(store_client_messages, true),
		coalesce(max_payload_bytes, 65536) from input returning *)`,
	query: "select to_jsonb(made) - 'prefix' from made",
}, {
	method: http.MethodPatch, path: "/channels/:id", input: "id uuid!, pattern text, expected object, " + channelFields,
	with: unchanged("select * from realtime.channels where id = (select id from input)") + `,
		changed as (update realtime.channels c set pattern = coalesce(i.pattern, c.pattern), description = coalesce(i.description, c.description),
		enabled = coalesce(i.enabled, c.enabled), access = coalesce(i.access, c.access),
		store_client_messages = coalesce(i.store_client_messages, c.store_client_messages),
		max_payload_bytes = coalesce(i.max_payload_bytes, c.max_payload_bytes) from input i, unchanged where c.id = i.id returning c.*)`,
	query: "select to_jsonb(changed) - 'prefix' from changed",
}, {
	method: http.MethodDelete, path: "/channels/:id", input: "id uuid!", status: http.StatusNoContent,
	query: "delete from realtime.channels where id = (select id from input) returning pattern",
}}

const (
	webhookFields = "events text[], headers object, concurrency integer, ordered boolean, envelope boolean, client_messages boolean, description text, retries interval[]"
	webhookRows   = `select *, realtime._webhook_path(id) as path, realtime._events_problem(events) as events_problem,
		(select webhooks_held from realtime.status) as held from realtime.webhook_endpoints`
	beforeCursor = "(select coalesce(cursor, 'infinity') from input)"
)

// webhookCommand calls one of the functions that take a webhook and return nothing.
func webhookCommand(name string) operation {
	return operation{
		method: http.MethodPost, path: "/webhooks/:id/" + name, input: "id bigint!", asNode: true, status: http.StatusNoContent,
		query: "select realtime." + name + "_webhook(id)::text from input",
	}
}

var webhooks = []operation{webhookCommand("pause"), webhookCommand("resume"), {
	method: http.MethodGet, path: "/webhooks", input: "cursor bigint", asNode: true,
	with:  "listed as not materialized (" + webhookRows + " where id > (select coalesce(cursor, 0) from input))",
	query: paged("id asc", "null"),
}, {
	method: http.MethodPost, path: "/webhooks", input: "channel text!, url text!, secret text, " + webhookFields, asNode: true,
	query: `select to_jsonb(made) from input, realtime._create_webhook(channel, url, events => events, headers => headers,
		concurrency => coalesce(concurrency, 16), ordered => coalesce(ordered, true), envelope => coalesce(envelope, false),
		client_messages => coalesce(client_messages, false), description => description, given_secret => secret, retries => retries) made`,
}, {
	method: http.MethodGet, path: "/webhooks/:id", input: "id bigint!", asNode: true,
	query: "select to_jsonb(w) from (" + webhookRows + ") w where id = (select id from input)",
}, {
	method: http.MethodPatch, path: "/webhooks/:id", asNode: true, status: http.StatusNoContent,
	input: "id bigint!, url text, header_changes object, expected object, " + webhookFields,
	query: `select realtime._edit_webhook(id, url => url, events => events, headers => headers, header_changes => header_changes,
		concurrency => concurrency, ordered => ordered, envelope => envelope, client_messages => client_messages, description => description,
		expected => expected, sets_retries => $1::text::jsonb ? 'retries', retries => retries)::text from input`,
}, {
	method: http.MethodDelete, path: "/webhooks/:id", input: "id bigint!", asNode: true, status: http.StatusNoContent,
	query: "select '' from input where realtime.remove_webhook(id) > 0",
}, {
	method: http.MethodPost, path: "/webhooks/:id/test", input: "id bigint!", asNode: true,
	query: "select jsonb_build_object('message_id', realtime.test_webhook(id)) from input",
}, {
	method: http.MethodPost, path: "/webhooks/:id/rotate", input: "id bigint!, overlap interval, end_overlap boolean", asNode: true,
	query: "select jsonb_build_object('secret', realtime._rotate_secret(id, coalesce(overlap, '24 hours'), end_overlap)) from input",
}, {
	method: http.MethodPost, path: "/webhooks/:id/redeliver", input: "id bigint!, message_id uuid, since timestamptz", asNode: true,
	query: "select jsonb_build_object('queued', realtime.redeliver(message_id, id, since)) from input",
}, {
	// The log's index is on time alone, so a page looks at no more than 100,000 attempts.
	method: http.MethodGet, path: "/webhooks/:id/log", input: "id bigint!, cursor timestamptz", asNode: true,
	with: `oldest_read as (select attempted_at from realtime.webhook_log where attempted_at < ` + beforeCursor + ` order by 1 desc offset 100000 limit 1),
		listed as not materialized (select * from realtime.webhook_log where webhook_id = (select id from input) and attempted_at < ` + beforeCursor + `
		and attempted_at >= coalesce((select * from oldest_read), '-infinity'))`,
	query: paged("attempted_at desc", "(select * from oldest_read)"),
}, {
	// The id is compared as a range. With equality, the planner may choose the index on time and read every webhook's rows.
	method: http.MethodGet, path: "/webhooks/:id/dead-letters", input: "id bigint!, cursor timestamptz", asNode: true,
	with: `listed as not materialized (select webhook_id, failed_at, message_id, topic, event, attempts, status, error from realtime.webhook_dead_letters
		where webhook_id between (select id from input) and (select id from input) and failed_at < ` + beforeCursor + ")",
	query: paged("webhook_id desc, failed_at desc", "null"),
}, {
	method: http.MethodGet, path: "/webhooks/:id/dead-letters/:message_id", input: "id bigint!, message_id uuid!", asNode: true,
	query: `select jsonb_build_object('id', message_id, 'inserted_at', sent_at, 'topic', topic, 'event', event, 'private', private,
		'sender', sender, 'payload', payload::text, 'binary_payload', encode(binary_payload, 'base64'))
		from realtime.webhook_dead_letters where (webhook_id, message_id) = (select id, message_id from input) limit 1`,
}, {
	method: http.MethodGet, path: "/attempts", input: "message_id uuid!", asNode: true,
	query: list("select * from realtime.webhook_log where message_id = (select message_id from input) order by attempted_at desc limit 1000"),
}}
