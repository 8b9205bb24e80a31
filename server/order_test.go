package server_test

import (
	"strconv"
	"testing"

	"pgcast/internal/apptest"
)

func TestASocketGetsItsTopicsInTheOrderOfSending(t *testing.T) {
	db, node := start(t)
	const count = 600
	topics := []string{"a", "b", "c", "a", "a", "d"}
	sockets := map[*apptest.Socket]map[string]bool{}
	for _, joined := range []map[string]bool{{"a": true}, {"a": true, "b": true}, {"a": true, "b": true, "c": true}, {"c": true, "quiet": true}} {
		s := node.Dial(v2)
		for topic := range joined {
			s.Join(topic, "", nil)
		}
		sockets[s] = joined
	}
	db.Exec("select realtime.send('{}', n::text, ($1::text[])[n % 6 + 1], false) from generate_series(0, $2::int - 1) n", topics, count)
	for s, joined := range sockets {
		for n := range count {
			if joined[topics[n%6]] {
				s.ExpectBroadcast(strconv.Itoa(n))
			}
		}
		s.Sync()
	}
}
