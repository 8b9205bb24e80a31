package phoenix

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
)

var sampleFrames = []string{
	`["1","1","realtime:a","phx_join",{"config":{"private":true,"broadcast":{"replay":{"since":0},"resume":{"after":null}}}}]`,
	`[null,"2","realtime:a","broadcast",{"type":"broadcast","event":"e\u00e9\"","payload":{"n":[1,2.5e3]},"meta":{}}]`,
	`{"topic":"realtime:a","event":"presence","payload":{"event":"track","payload":{"phx_ref":1}},"ref":"3"}`,
	"\x03\x01\x01\x0a\x01\x10\x0112realtime:ae{\"persist\":true}{\"n\":1}",
}

func requireJSONFrame(t *testing.T, frame []byte) {
	t.Helper()
	if frame[0] != 0x81 {
		return
	}
	body := frame[map[byte]int{126: 2, 127: 8}[frame[1]]+2:]
	require.True(t, json.Valid(body), "%s", body)
	require.Equal(t, bytes.ToValidUTF8(body, nil), body)
}

// checkFrame requires that whatever is accepted from one client is well-formed for every other.
func checkFrame(t *testing.T, data []byte) {
	t.Helper()
	for _, from := range []version{v1, v2} {
		for _, decode := range []func(version, []byte) (push, error){decodeText, decodeBinary} {
			p, err := decode(from, data)
			if err != nil {
				continue
			}
			requireJSONFrame(t, (&connection{version: from}).replyFrame(p.address, "ok", "{}"))
			_, _ = pastOf(p.payload.Get("config.broadcast"))

			b, err := p.asBroadcast()
			if err != nil || b.Check() != nil {
				continue
			}
			topic := bridge.Topic{Name: p.topic}
			for _, f := range []format{{v1, topicPrefix, nil}, {v2, topicPrefix, nil}, {v2, topicPrefix, cursor.NewCodec(nil)}} {
				if frame := f.encode(&bridge.Message{Topic: topic, Event: b.Event, Payload: b.Payload, Binary: b.Binary, Envelope: b.Envelope}); frame != nil {
					requireJSONFrame(t, frame)
				}
				if !b.Binary && isObject(b.Payload) {
					member := []*bridge.Member{{Key: b.Event, Ref: "r", State: b.Payload}}
					requireJSONFrame(t, f.encode(&bridge.Message{Topic: topic, Presence: &bridge.PresenceChange{Joins: member, Leaves: member}}))
				}
			}
		}
	}
}

func FuzzFrames(f *testing.F) {
	for _, frame := range sampleFrames {
		f.Add([]byte(frame))
	}
	f.Fuzz(checkFrame)
}

func TestMutatedFrames(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	const alphabet = "\"\\{}[],:0e- \n\x00\x03\xff"
	for range 20_000 {
		frame := []byte(sampleFrames[random.IntN(len(sampleFrames))])
		for range 1 + random.IntN(2) {
			frame[random.IntN(len(frame))] = alphabet[random.IntN(len(alphabet))]
		}
		checkFrame(t, frame)
	}
}
