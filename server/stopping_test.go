package server_test

import (
	"net/http"
	"strconv"
	"sync"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
)

func TestAStoppingNodeIsUnreadyAndServesEachClientUntilItsTurn(t *testing.T) {
	db, node := start(t)
	sockets := make([]*apptest.Socket, 1000) // As many as make the drain last its whole period.
	for i := range sockets {
		sockets[i] = node.Dial(v2)
		sockets[i].Join("a", "", nil)
	}
	commit := db.Begin("select realtime.send('{}', 'during the drain', 'a', false)")
	var stopping sync.WaitGroup
	defer stopping.Wait()
	stopping.Go(node.Stop)
	awaitReadiness(t, node, http.StatusServiceUnavailable, "the server is stopping")
	commit()

	served := 0
	for _, s := range sockets {
		_, err := s.Read()
		if err == nil {
			served++
			_, err = s.Read()
		}
		require.True(t, websocket.IsCloseError(err, websocket.CloseServiceRestart), "%v", err)
	}
	require.Positive(t, served, "all were closed at once")
	require.Less(t, served, len(sockets), "none was closed early")
}

func TestARollingRestartLosesNothingForAClientThatResumes(t *testing.T) {
	db, first := start(t)
	nodes := []*apptest.Node{first, apptest.Serve(t, db)}
	s, sent, got := first.Dial(v2), 0, 0
	cursor := resume(s, "a", "").Get("response.cursor")
	send := func() {
		sendNumbered(db, "a", sent+1, sent+500, 100)
		sent += 500
	}
	for i, node := range nodes {
		send()
		node.Stop()
		send()
		for frame, err := s.Read(); err == nil; frame, err = s.Read() {
			got++
			require.Equal(t, strconv.Itoa(got), frame.Get("event"))
			cursor = frame.Get("meta.cursor")
		}
		s = nodes[1-i].Dial(v2)
		require.Equal(t, "false", resume(s, "a", cursor).Get("response.gap"))
		node.Restart()
	}
	expectNumbered(s, got+1, sent)
	s.Sync()
}

func TestAStoppingNodeStoresTheMessagesThatItHasTaken(t *testing.T) {
	t.Parallel()
	db, node := serveChat(t)
	ann := joinChat(t, node, "chat:1", "ann")
	require.Empty(t, sayInChat(ann, "chat:1", "stored", object{}))
	gate := db.NewGate("trigger")
	db.Exec("create trigger gated before insert on realtime.messages execute function gate()")
	ann.Broadcast("chat:1", "under way", object{})
	gate.Await()
	ann.Broadcast("chat:1", "queued", object{})
	ann.Sync()
	require.NoError(t, ann.Conn.Close())

	var stopping sync.WaitGroup
	defer stopping.Wait()
	stopping.Go(node.Stop)
	db.Await("select count(*) = 0 from realtime.nodes")
	gate.Open()
	stopping.Wait()
	require.Equal(t, []string{"stored by ann", "under way by ann", "queued by ann"}, storedChat(db))
}
