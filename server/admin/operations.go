package admin

import (
	"fmt"
	"net/http"
	"slices"
)

const pageSize = 50

var operations = slices.Concat(installation, messages, channels, webhooks)

// page answers with the rows of a table expression named "page". If they fill it, "next" is
// the last one's key. Otherwise it is the expression given, which is NULL at the end of the list.
func page(key, direction, otherwise string) string {
	last := map[string]string{"asc": "max", "desc": "min"}[direction]
	return fmt.Sprintf(`select jsonb_build_object('items', coalesce(jsonb_agg(to_jsonb(page) - 'prefix' order by %[1]s %[2]s), '[]'),
		'next', case when count(*) >= %[3]d then %[4]s(%[1]s) else %[5]s end) from page`, key, direction, pageSize, last, otherwise)
}

// firstPage keeps rows of one key together, so that the next page can start past that key.
var firstPage = fmt.Sprintf(" fetch first %d rows with ties", pageSize)

// list answers with all rows of a query that bounds itself.
func list(query string) string {
	return "select jsonb_build_object('items', coalesce(jsonb_agg(item), '[]')) from (" + query + ") item"
}

const settingsColumns = "retention, webhook_retention, webhook_log_retention, notify, paused"

var installation = []operation{{
	method: http.MethodGet, path: "/status", asBridge: true,
	query: `select to_jsonb(s) || jsonb_build_object('lag', extract(epoch from lag), 'retention', extract(epoch from retention),
		'webhook_overdue', extract(epoch from webhook_overdue), 'webhook_enqueue_lag', extract(epoch from webhook_enqueue_lag),
		'nodes', (select coalesce(jsonb_agg(n order by started_at), '[]') from realtime.node_status n)) from realtime.status s`,
}, {
	method: http.MethodGet, path: "/topics",
	query: list("select * from realtime.busiest_topics()"),
}, {
	method: http.MethodGet, path: "/settings",
	query: "select to_jsonb(s) from (select " + settingsColumns + " from realtime.settings) s",
}, {
	method: http.MethodPatch, path: "/settings",
	input: "retention interval, webhook_retention interval, webhook_log_retention interval",
	with: `changed as (update realtime.settings set
		retention = coalesce((select retention from input), retention),
		webhook_retention = coalesce((select webhook_retention from input), webhook_retention),
		webhook_log_retention = coalesce((select webhook_log_retention from input), webhook_log_retention)
		returning ` + settingsColumns + ")",
	query: "select to_jsonb(changed) from changed",
}, {
	method: http.MethodGet, path: "/policies",
	query: list(`select tablename as "table", policyname as name, cmd as command, permissive = 'PERMISSIVE' as permissive, roles,
		qual as "using", with_check, policyname ~ '^_?pgcast_' as shipped
		from pg_policies where schemaname = 'realtime' and tablename in ('messages', 'channels') order by shipped, 1 desc, 2 limit 1000`),
}, {
	method: http.MethodGet, path: "/tables", input: "cursor text",
	with:  `page as (select t.* from realtime._sending_tables() t, input where cursor is null or "table" > cursor order by 1` + firstPage + ")",
	query: page(`"table"`, "asc", "null"),
}, {
	method: http.MethodPatch, path: "/tables/:table", input: `"table" text!, paused boolean!`, status: http.StatusNoContent,
	query: `select '' from input where realtime._pause_table("table", paused)`,
}}

var messages = []operation{{
	method: http.MethodGet, path: "/messages",
	input: "topic text, event text, since timestamptz, until timestamptz, id uuid, cursor bigint",
	query: "select to_jsonb(found) from input, realtime.search_messages(topic, event, since, until, id, cursor) found",
}, {
	method: http.MethodPost, path: "/messages", input: "topic text!, event text!, payload jsonb!, private boolean", status: http.StatusNoContent,
	// send only warns of what it cannot send, to spare the caller's transaction.
	query: "select realtime.send(payload, event, topic, coalesce(private, true))::text from input, realtime._require_sendable(payload, event, topic)",
}, {
	method: http.MethodGet, path: "/messages/:seq", input: "seq bigint!",
	query: "select realtime._stored_message(seq) from input",
}}

const channelFields = "description text, enabled boolean, access text, store_client_messages boolean, max_payload_bytes integer"

var channels = []operation{{
	method: http.MethodGet, path: "/channels", input: "search text, cursor text",
	with: `page as (select * from realtime.channels where pattern > (select coalesce(cursor, '') from input)
		and strpos(lower(pattern), (select lower(coalesce(search, '')) from input)) > 0 order by pattern` + firstPage + ")",
	query: page("pattern", "asc", "null"),
}, {
	method: http.MethodPost, path: "/channels", input: "pattern text!, " + channelFields, status: http.StatusCreated,
	with: `made as (insert into realtime.channels (pattern, description, enabled, access, store_client_messages, max_payload_bytes)
		select pattern, description, coalesce(enabled, true), coalesce(access, 'policies'), coalesce(store_client_messages, true),
		coalesce(max_payload_bytes, 65536) from input returning *)`,
	query: "select to_jsonb(made) - 'prefix' from made",
}, {
	method: http.MethodPatch, path: "/channels/:id", input: "id uuid!, pattern text, " + channelFields,
	with: `changed as (update realtime.channels c set pattern = coalesce(i.pattern, c.pattern), description = coalesce(i.description, c.description),
		enabled = coalesce(i.enabled, c.enabled), access = coalesce(i.access, c.access),
		store_client_messages = coalesce(i.store_client_messages, c.store_client_messages),
		max_payload_bytes = coalesce(i.max_payload_bytes, c.max_payload_bytes) from input i where c.id = i.id returning c.*)`,
	query: "select to_jsonb(changed) - 'prefix' from changed",
}, {
	method: http.MethodDelete, path: "/channels/:id", input: "id uuid!", status: http.StatusNoContent,
	query: "delete from realtime.channels where id = (select id from input) returning pattern",
}}

const (
	webhookFields = "events text[], headers jsonb, concurrency integer, ordered boolean, envelope boolean, client_messages boolean, description text"
	beforeCursor  = "(select coalesce(cursor, 'infinity') from input)"
)

// webhookCommand calls one of the functions that take a webhook and return nothing.
func webhookCommand(name string) operation {
	return operation{
		method: http.MethodPost, path: "/webhooks/:id/" + name, input: "id bigint!", asBridge: true, status: http.StatusNoContent,
		query: "select realtime." + name + "_webhook(id)::text from input",
	}
}

var webhooks = []operation{webhookCommand("pause"), webhookCommand("resume"), {
	method: http.MethodGet, path: "/webhooks", input: "cursor bigint", asBridge: true,
	with:  "page as (select * from realtime.webhook_endpoints where id > (select coalesce(cursor, 0) from input) order by id" + firstPage + ")",
	query: page("id", "asc", "null"),
}, {
	method: http.MethodPost, path: "/webhooks", input: "channel text!, url text!, secret text, " + webhookFields, asBridge: true,
	query: `select jsonb_build_object('secret', realtime.add_webhook(channel, url, events, headers, coalesce(concurrency, 16),
		coalesce(ordered, true), coalesce(envelope, false), coalesce(client_messages, false), description, secret)) from input`,
}, {
	method: http.MethodGet, path: "/webhooks/:id", input: "id bigint!", asBridge: true,
	query: "select to_jsonb(w) from realtime.webhook_endpoints w where id = (select id from input)",
}, {
	method: http.MethodPatch, path: "/webhooks/:id", input: "id bigint!, url text, " + webhookFields, asBridge: true, status: http.StatusNoContent,
	query: "select realtime.update_webhook(id, url, events, headers, concurrency, ordered, envelope, client_messages, description)::text from input",
}, {
	method: http.MethodDelete, path: "/webhooks/:id", input: "id bigint!", asBridge: true, status: http.StatusNoContent,
	query: "select '' from input where realtime.remove_webhook(id) > 0",
}, {
	method: http.MethodPost, path: "/webhooks/:id/test", input: "id bigint!", asBridge: true,
	query: "select jsonb_build_object('message_id', realtime.test_webhook(id)) from input",
}, {
	method: http.MethodPost, path: "/webhooks/:id/rotate", input: "id bigint!, overlap interval", asBridge: true,
	query: "select jsonb_build_object('secret', realtime.rotate_webhook_secret(id, coalesce(overlap, '24 hours'))) from input",
}, {
	method: http.MethodPost, path: "/webhooks/:id/redeliver", input: "id bigint!, message_id uuid, since timestamptz", asBridge: true,
	query: "select jsonb_build_object('queued', realtime.redeliver(message_id, id, since)) from input",
}, {
	// The log's index is on time alone, so a page looks at no more than 100,000 attempts.
	method: http.MethodGet, path: "/webhooks/:id/log", input: "id bigint!, cursor timestamptz", asBridge: true,
	with: `horizon as (select attempted_at from realtime.webhook_log where attempted_at < ` + beforeCursor + ` order by 1 desc offset 100000 limit 1),
		page as (select * from realtime.webhook_log where webhook_id = (select id from input) and attempted_at < ` + beforeCursor + `
		and attempted_at >= coalesce((select * from horizon), '-infinity') order by attempted_at desc` + firstPage + ")",
	query: page("attempted_at", "desc", "(select * from horizon)"),
}, {
	// A range on the id, because with equality the planner may walk every webhook's dead letters by time.
	method: http.MethodGet, path: "/webhooks/:id/dead-letters", input: "id bigint!, cursor timestamptz", asBridge: true,
	with: `page as (select failed_at, message_id, topic, event, attempts, status, error from realtime.webhook_dead_letters
		where webhook_id between (select id from input) and (select id from input) and failed_at < ` + beforeCursor + `
		order by webhook_id desc, failed_at desc` + firstPage + ")",
	query: page("failed_at", "desc", "null"),
}, {
	method: http.MethodGet, path: "/attempts", input: "message_id uuid!", asBridge: true,
	query: list("select * from realtime.webhook_log where message_id = (select message_id from input) order by attempted_at desc limit 1000"),
}}
