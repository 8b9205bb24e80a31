package server_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

const pollingPath = "/socket.io/?EIO=4&transport=polling"

// poller is a Socket.IO client on the polling transport that asks only when the test does.
type poller struct {
	t       *testing.T
	node    *apptest.Node
	path    string
	pending []string
}

func openPoller(t *testing.T, node *apptest.Node) *poller {
	p := &poller{t: t, node: node, path: pollingPath}
	p.path += "&sid=" + gjson.Get(p.next()[1:], "sid").Str
	return p
}

// subscribePoller returns a client that has subscribed to the topic "a", and the answer.
func subscribePoller(t *testing.T, node *apptest.Node) (*poller, string) {
	p := openPoller(t, node)
	p.post(`40{"apiKey":"`+apptest.SecretKey+`"}`, `421["realtime:subscribe",{"channel":"a"}]`)
	require.Contains(t, p.next(), `40{"sid":`)
	answer := p.next()
	require.Contains(t, answer, `"ok":true`)
	return p, answer
}

func (p *poller) post(packets ...string) {
	p.t.Helper()
	requireResponse(p.t, p.node.Request(http.MethodPost, p.path, strings.Join(packets, "\x1e")), http.StatusOK, "ok")
}

// next returns the next packet that is neither a ping nor a no-op.
func (p *poller) next() (packet string) {
	p.t.Helper()
	for packet == "" || packet == "2" || packet == "6" {
		if len(p.pending) == 0 {
			response := p.node.Request(http.MethodGet, p.path, "")
			require.Equal(p.t, http.StatusOK, response.Status, response.Body)
			p.pending = strings.Split(response.Body, "\x1e")
		}
		packet, p.pending = p.pending[0], p.pending[1:]
	}
	return packet
}

func (p *poller) probe() *websocket.Conn {
	p.t.Helper()
	conn := apptest.DialURL(p.t, websocket.DefaultDialer, "ws://"+p.node.Addr+strings.Replace(p.path, "polling", "websocket", 1), v1).Conn
	require.NoError(p.t, conn.WriteMessage(websocket.TextMessage, []byte("2probe")))
	require.Equal(p.t, "3probe", readPacket(p.t, conn))
	return conn
}

func readPacket(t *testing.T, conn *websocket.Conn) string {
	t.Helper()
	for {
		_ = conn.SetReadDeadline(time.Now().Add(pgtest.Patience))
		_, packet, err := conn.ReadMessage()
		require.NoError(t, err)
		if len(packet) > 1 {
			return string(packet)
		}
	}
}

func (p *poller) requireGone() {
	p.t.Helper()
	require.Eventually(p.t, func() bool {
		return strings.Contains(p.node.Request(http.MethodPost, p.path, "3").Body, "a load balancer must keep")
	}, pgtest.Patience, 20*time.Millisecond)
}

func TestAPollingClientMissesNothingWhenItLagsOrUpgrades(t *testing.T) {
	db, node := start(t, "PGCAST_STALL_TIMEOUT=1m")
	p, answer := subscribePoller(t, node)
	require.NotContains(t, p.path, gjson.Get(answer[3:], "0.presence.members.0.presenceId").Str, "the members must not show the session's id")
	expect := func(n int, packet string) {
		t.Helper()
		require.Equal(t, strconv.Itoa(n), gjson.Get(packet[2:], "0").Str)
	}
	// This is more than a mailbox and the hub hold for a client, so the rest waits in the table.
	sendNumbered(db, "a", 1, 100, 50_000)
	require.NoError(t, p.probe().Close()) // An upgrade that fails changes nothing.
	n := 1
	for ; n < 30 || len(p.pending) > 0; n++ {
		expect(n, p.next())
	}
	conn := p.probe()
	require.NoError(t, conn.WriteMessage(websocket.TextMessage, []byte("5")))
	for ; n <= 100; n++ {
		expect(n, readPacket(t, conn))
	}
	p.requireGone()
	require.NoError(t, conn.WriteMessage(websocket.TextMessage, []byte(`42["realtime:publish",{"channel":"a","event":"101"}]`)))
	expect(101, readPacket(t, conn))

	watcher := node.Dial(v2)
	watcher.Join("a", apptest.SecretKey, withPresence("", true))
	require.NotEqual(t, "{}", watcher.Expect("presence_state").Payload.Raw)
	require.NoError(t, conn.Close())
	require.NotEqual(t, "{}", watcher.Expect("presence_diff").Get("leaves"))
}

func TestAPollingClientIsBoundedLikeASocket(t *testing.T) {
	_, node := start(t, "PGCAST_STALL_TIMEOUT=1m", "PGCAST_MAX_SOCKETS=4")
	slow, _ := subscribePoller(t, node)
	large := openPoller(t, node)
	requireResponse(t, node.Request(http.MethodGet, pollingPath, ""), http.StatusTooManyRequests, "Too many")
	sender := node.Dial(v2)

	requireResponse(t, node.Request(http.MethodPost, large.path, strings.Repeat("3", 5_000_001)), http.StatusRequestEntityTooLarge, "5000000 bytes")
	large.requireGone()

	sender.Join("a", apptest.SecretKey, privateWithAck)
	for range 9 {
		require.Equal(t, "ok", sender.Reply(sender.Broadcast("a", "large", strings.Repeat("x", 2_000_000))).Get("status"))
	}
	require.Equal(t, "1", slow.next())
	slow.requireGone()

	twice, statuses := openPoller(t, node), make(chan int)
	for range 2 {
		go func() { statuses <- node.Request(http.MethodGet, twice.path, "").Status }()
	}
	require.ElementsMatch(t, []int{http.StatusOK, http.StatusBadRequest}, []int{<-statuses, <-statuses})
	twice.requireGone()
}

func TestAClientThatStopsPollingIsDropped(t *testing.T) {
	_, node := start(t, "PGCAST_STALL_TIMEOUT=3s")
	watcher := node.Dial(v2)
	watcher.Join("a", apptest.SecretKey, withPresence("", true))
	watcher.Expect("presence_state")
	absent, _ := subscribePoller(t, node)
	require.NotEqual(t, "{}", watcher.Expect("presence_diff").Get("joins"))
	require.NotEqual(t, "{}", watcher.Expect("presence_diff").Get("leaves"))
	absent.requireGone()
}
