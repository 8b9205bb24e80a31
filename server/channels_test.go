package server_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// serveChat starts a node on which chat:% is open to signed-in users, for messages of up to 1,000 bytes.
func serveChat(t *testing.T) (*pgtest.DB, *apptest.Node) {
	t.Helper()
	db := pgtest.New(t)
	db.Exec("insert into realtime.channels (pattern, access, max_payload_bytes) values ('chat:%', 'publish', 1000)")
	return db, apptest.Serve(t, db)
}

// joinChat joins a private topic as a user, with acknowledgements.
func joinChat(t *testing.T, node *apptest.Node, topic, subject string) *apptest.Socket {
	t.Helper()
	socket := node.Dial(apptest.V2)
	socket.Join(topic, apptest.Token(t, subject), apptest.Object{"private": true, "broadcast": apptest.Object{"ack": true}})
	return socket
}

// sayInChat broadcasts, and returns the error's code, or "" once the message is acknowledged.
func sayInChat(socket *apptest.Socket, topic, event string, payload any) string {
	return socket.Reply(socket.Broadcast(topic, event, payload)).Get("response.error")
}

func postToChat(node *apptest.Node, credential, path, body string) apptest.Response {
	return node.Request(http.MethodPost, "/realtime/v1/api/broadcast"+path, body,
		"Authorization", "Bearer "+credential, "Content-Type", "application/json")
}

func storedChat(db *pgtest.DB) []string {
	return pgtest.Value[[]string](db, "select array(select event || ' by ' || coalesce(sender, 'nobody') from realtime.messages order by seq)")
}

func TestAClientsMessageOnAChannelIsStoredAndDeliveredOnce(t *testing.T) {
	t.Parallel()
	db, node := serveChat(t)
	ann, bob := joinChat(t, node, "chat:1", "ann"), joinChat(t, apptest.Serve(t, db), "chat:1", "bob")
	near := joinChat(t, node, "chat:1", "cy")
	stream := node.Events("/sse/chat:1?private=true&access_token=" + apptest.Token(t, "di"))
	stream.Block()
	before := stream.LastID

	require.Empty(t, sayInChat(ann, "chat:1", "text", apptest.Object{"sender": "bob"}))
	require.Equal(t, []string{"text by ann"}, storedChat(db), "the acknowledgement follows the commit")
	require.Equal(t, "ok", ann.Reply(ann.BroadcastFrame("chat:1", "bytes", "", []byte{0, 255}, false)).Get("status"))
	require.Equal(t, http.StatusAccepted, postToChat(node, apptest.Token(t, "eve"), "/chat:1/events/posted?private=true", `{}`).Status)
	require.Equal(t, http.StatusAccepted, postToChat(node, apptest.SecretKey, "/chat:1/events/backend?private=true", `{}`).Status)
	require.Equal(t, http.StatusAccepted, postToChat(node, apptest.PublishableKey, "/chat:1/events/public", `{}`).Status)
	require.Equal(t, http.StatusForbidden, postToChat(node, apptest.PublishableKey, "/chat:1/events/anon?private=true", `{}`).Status)
	require.Equal(t, []string{"text by ann", "bytes by ann", "posted by eve", "backend by nobody"}, storedChat(db))

	late := node.Dial(apptest.V2)
	late.Join("chat:1", apptest.Token(t, "fay"), apptest.Object{"private": true, "broadcast": apptest.Object{"replay": apptest.Object{"since": 0}}})
	resumed := node.Events("/sse/chat:1?private=true&access_token="+apptest.Token(t, "di"), "Last-Event-ID", before)
	for _, event := range []string{"text", "bytes", "posted", "backend"} {
		for _, socket := range []*apptest.Socket{bob, near, late} {
			require.NotEmpty(t, socket.ExpectBroadcast(event).Get("meta.id"))
		}
		require.Equal(t, event, stream.Next().Name)
		require.Equal(t, event, resumed.Next().Name)
	}
	ann.ExpectBroadcast("posted") // And not her own.
}

func TestAMessageThatAChannelRefusesReachesNobody(t *testing.T) {
	t.Parallel()
	db, node := serveChat(t)
	ann, bob, token := joinChat(t, node, "chat:1", "ann"), joinChat(t, node, "chat:1", "bob"), apptest.Token(t, "ann")
	sized := func(bytes int) string { return `{"t":"` + strings.Repeat("x", bytes-8) + `"}` }

	for payload, code := range map[string]string{
		sized(1001): "payload_size_exceeded", `{"n":1e9000}`: "payload_size_exceeded", `{"t":"\u0000"}`: "InvalidRequest",
	} {
		require.Equal(t, code, ann.Reply(ann.BroadcastFrame("chat:1", "bad", "", []byte(payload), true)).Get("response.error"))
		require.Equal(t, http.StatusUnprocessableEntity, postToChat(node, token, "/chat:1/events/bad?private=true", payload).Status)
	}
	beside := ann.Push("chat:1", "broadcast", apptest.Object{"type": "broadcast", "event": "bad", "payload": 1, "more": sized(2000)})
	require.Equal(t, "payload_size_exceeded", ann.Reply(beside).Get("response.error"))
	const message = `{"topic":"chat:1","private":true,"event":"bad","payload":%s}`
	batch := postToChat(node, token, "", fmt.Sprintf(`{"messages":[`+message+`,`+message+`]}`, `{}`, sized(1001)))
	require.Equal(t, http.StatusUnprocessableEntity, batch.Status)
	require.Contains(t, batch.Body, "messages[1]: Payload size exceeds the channel's limit of 1000 bytes")

	require.Equal(t, "ok", ann.Reply(ann.BroadcastFrame("chat:1", "full", "", []byte(sized(1000)), true)).Get("status"))
	bob.ExpectBroadcast("full")
	require.Equal(t, []string{"full by ann"}, storedChat(db))
}

func TestChangesToAChannelApplyToItsJoinsOnEveryNode(t *testing.T) {
	t.Parallel()
	db, node := serveChat(t)
	ann, bob := joinChat(t, node, "chat:1", "ann"), joinChat(t, apptest.Serve(t, db), "chat:1", "bob")
	change := func(assignments string) {
		db.Exec("update realtime.channels set " + assignments + "; select realtime.publish('chat:1', 'changed', '{}')")
		ann.ExpectBroadcast("changed")
		bob.ExpectBroadcast("changed")
	}
	require.Empty(t, sayInChat(ann, "chat:1", "stored", "twelve bytes"))
	bob.ExpectBroadcast("stored")

	change("max_payload_bytes = 10")
	require.Equal(t, "payload_size_exceeded", sayInChat(ann, "chat:1", "large", "twelve bytes"))
	change("access = 'subscribe'")
	require.Equal(t, "unauthorized", sayInChat(ann, "chat:1", "denied", 1))
	change("access = 'publish', store_client_messages = false")
	require.Equal(t, "payload_size_exceeded", sayInChat(ann, "chat:1", "large", "twelve bytes"))
	require.Empty(t, sayInChat(ann, "chat:1", "passing", 1))
	require.NotContains(t, storedChat(db), "passing by ann")

	db.Exec("update realtime.channels set enabled = false; select realtime.send('{}', 'secret', 'chat:1')")
	require.Contains(t, ann.Expect("system").Get("message"), "You do not have permissions to read")
	ann.Expect("phx_close")
	for frame := bob.Next(); frame.Event != "phx_close"; frame = bob.Next() {
		require.NotEqual(t, "secret", frame.Get("event"))
	}
}

func TestAChangeToOneChannelChecksNoOthersJoins(t *testing.T) {
	t.Parallel()
	db, node := serveChat(t)
	ann := joinChat(t, node, "chat:1", "ann")
	// A node that polls may not have heard of the channel's creation yet.
	db.Exec("select realtime.publish('chat:1', 'settled', '{}')")
	ann.ExpectBroadcast("settled")
	db.Exec(`create sequence probes; grant usage on sequence probes to public;
		create policy counting on realtime.messages as restrictive for select using (nextval('public.probes') > 0)`)
	probesAfter := func(change string) int {
		db.Exec(change + "; select realtime.publish('chat:1', 'changed', '{}')")
		ann.ExpectBroadcast("changed")
		return pgtest.Value[int](db, "select coalesce(pg_sequence_last_value('probes'), 0)")
	}
	require.Zero(t, probesAfter("insert into realtime.channels (pattern) values ('chat:2'), ('chat:1:%'), ('other:%')"))
	require.Equal(t, 1, probesAfter("insert into realtime.channels (pattern, access) values ('chat%:1', 'subscribe')"))
}

func TestAFlatBroadcastOnAChannelStaysFlat(t *testing.T) {
	t.Parallel()
	_, node := serveChat(t)
	ann, bob, late := joinChat(t, node, "chat:1", "ann"), joinChat(t, node, "chat:1", "bob"), node.Dial(apptest.V1)
	ann.Reply(ann.Push("chat:1", "broadcast", apptest.Object{"type": "broadcast", "event": "flat", "x": 1, "meta": apptest.Object{"cursor": "forged"}}))
	ann.Reply(ann.Push("chat:1", "broadcast", apptest.Object{"type": "broadcast", "event": "both", "x": 2, "payload": 3}))
	require.Empty(t, sayInChat(ann, "chat:1", "nested", apptest.Object{"type": "broadcast", "event": "nested", "payload": 4}))
	late.Join("chat:1", apptest.Token(t, "cy"), apptest.Object{"private": true, "broadcast": apptest.Object{"replay": apptest.Object{"since": 0}}})

	for _, socket := range []*apptest.Socket{bob, late} {
		flat := socket.ExpectBroadcast("flat")
		require.Equal(t, "[1,1]", flat.Get("[x,payload.x]"))
		require.NotEmpty(t, flat.Get("meta.id"))
		require.Empty(t, flat.Get("meta.cursor"))
		require.Equal(t, "[2,3]", socket.ExpectBroadcast("both").Get("[x,payload]"))
		require.Equal(t, "4", socket.ExpectBroadcast("nested").Get("payload.payload"))
	}
}

// holdClientMessages makes their insert wait for advisory lock 7.
const holdClientMessages = `
	create function hold() returns trigger language plpgsql as 'begin perform pg_advisory_xact_lock_shared(7); return new; end';
	create trigger hold before insert on realtime.messages for each row when (new.sender is not null) execute function public.hold();`

func TestAMessageThatTheDatabaseRefusesFailsAlone(t *testing.T) {
	t.Parallel()
	db, node := serveChat(t)
	ann, bob := joinChat(t, node, "chat:1", "ann"), joinChat(t, node, "chat:2", "bob")
	db.Exec(holdClientMessages + `alter table realtime.messages add check (event <> 'unchecked');
		create function moderate() returns trigger language plpgsql as $$ begin
			if new.event = 'rude' then
				raise exception 'be nice';
			end if;
			return new;
		end $$;
		create trigger moderate before insert on realtime.messages for each row execute function public.moderate()`)
	for _, event := range []string{"rude", "unchecked"} {
		// While one message is held up, the next two gather in a batch.
		release := db.Begin("select pg_advisory_xact_lock(7)")
		first := bob.Broadcast("chat:2", "first", 1)
		db.Await("select exists (select from pg_stat_activity where datname = current_database() and wait_event = 'advisory')")
		refused, innocent := ann.Broadcast("chat:1", event, 1), bob.Broadcast("chat:2", "kind", 1)
		ann.Sync()
		bob.Sync()
		release()
		require.Equal(t, "ok", bob.Reply(first).Get("status"))
		require.Equal(t, "ok", bob.Reply(innocent).Get("status"))
		require.Equal(t, "InvalidRequest", ann.Reply(refused).Get("response.error"))
	}
}

func TestOneSenderCannotFillTheStoresQueue(t *testing.T) {
	t.Parallel()
	db, node := serveChat(t)
	ann, sameAnn, bob := joinChat(t, node, "chat:1", "ann"), joinChat(t, node, "chat:2", "ann"), joinChat(t, node, "chat:3", "bob")
	db.Exec(holdClientMessages)
	release := db.Begin("select pg_advisory_xact_lock(7)")

	const share = 1024
	refs := make([]string, share)
	for i := range refs {
		refs[i] = ann.Broadcast("chat:1", "flood", i)
	}
	ann.Sync()
	require.Equal(t, "ServerBusy", sayInChat(sameAnn, "chat:2", "more", 1))
	bobs := bob.Broadcast("chat:3", "hello", 1)
	bob.Sync()

	release()
	require.Equal(t, "ok", bob.Reply(bobs).Get("status"))
	for _, ref := range refs {
		require.Equal(t, "ok", ann.Reply(ref).Get("status"))
	}
	require.Empty(t, sayInChat(sameAnn, "chat:2", "more", 1))
	require.True(t, pgtest.Value[bool](db, `select count(distinct xid) <= 4 and array_agg(payload order by seq) = array_agg(payload order by payload)
		from realtime.messages where event = 'flood'`), "in order, and grouped")
}
