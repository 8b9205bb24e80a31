package socketio

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/bridge"
)

func TestAPacketComesApartAsItWasPutTogether(t *testing.T) {
	for _, namespace := range []string{"", "/,", "/rt,"} {
		for _, ackID := range []string{"", "0", "427"} {
			for _, data := range []string{"", `{"token":"/1,"}`, `["e",{"a":1}]`} {
				p, err := decodePacket([]byte("2" + namespace + ackID + data))
				require.NoError(t, err)
				require.Equal(t, []string{strings.TrimRight(namespace, "/,"), ackID, data}, []string{p.namespace, p.ackID, p.data.Raw})
			}
		}
	}
}

func TestARefusedPacketKeepsItsAckID(t *testing.T) {
	for text, reason := range map[string]string{`51-7["e",{"_placeholder":true,"num":0}]`: "Binary", "27" + strings.Repeat("[", 200): "nested"} {
		p, err := decodePacket([]byte(text))
		require.ErrorContains(t, err, reason)
		require.Equal(t, "7", p.ackID)
	}
}

func TestWhatIsAcceptedOfRandomTextIsSafeToRepeat(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pieces := []string{"2", "0", "5", "/", ",", "17", "[", "]", "{", "}", `"meta"`, `"m\u0065ta"`, `"a"`, ":", "\xff", " ", `{"a":1}`, `"meta":2`}
	accepted := 0
	for range 100_000 {
		var text []byte
		for range random.IntN(8) {
			text = append(text, pieces[random.IntN(len(pieces))]...)
		}
		p, err := decodePacket(text)
		if err != nil || !p.data.Exists() {
			continue
		}
		accepted++
		require.Empty(t, strings.Trim(p.ackID, "0123456789"))
		sent := encode(&bridge.Message{Event: "e", Payload: []byte(p.data.Raw), FromClient: true, Sender: "ann"})
		var event struct {
			name   string
			fields struct{ Meta meta }
		}
		_, body, _ := strings.Cut(string(sent), "42")
		require.NoError(t, json.Unmarshal([]byte(body), &[]any{&event.name, &event.fields}), body)
		require.Equal(t, "ann", event.fields.Meta.SenderID)
	}
	require.Greater(t, accepted, 1000)
}
