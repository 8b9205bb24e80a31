package cluster

import (
	"slices"
	"testing"

	"github.com/google/uuid"
	dto "github.com/prometheus/client_model/go"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"pgcast/bridge"
	"pgcast/internal/metrics"
)

func TestRecordsSurviveEncodingAndACutIsNoticed(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := record{kind: kind(rapid.IntRange(0, int(kindRepaired)).Draw(t, "kind")), body: rapid.SliceOfN(rapid.Byte(), 1, 300).Draw(t, "body")}
		if r.hasTopic() {
			r.to.topic = bridge.Topic{Name: rapid.String().Draw(t, "name"), Private: rapid.Bool().Draw(t, "private")}
		} else {
			r.to.node = uuid.UUID{3: rapid.Byte().Draw(t, "node")}
		}
		encoded := r.appendTo(nil)
		whole := Scanner{Rest: encoded}
		require.Equal(t, r, whole.record())
		require.False(t, whole.broken || whole.More())

		cut := Scanner{Rest: encoded[:rapid.IntRange(0, len(encoded)-1).Draw(t, "cut")]}
		cut.record()
		require.True(t, cut.broken)
	})
}

func TestOnlyAnUntouchedPacketOfTheSameKeyOpens(t *testing.T) {
	ours, err := newKeys([]byte("ours"))
	require.NoError(t, err)
	theirs, err := newKeys([]byte("theirs"))
	require.NoError(t, err)
	sealed := ours.seal([]byte("text"))
	for i := range sealed {
		damaged := slices.Clone(sealed)
		damaged[i]++
		for _, packet := range [][]byte{damaged, slices.Clone(sealed[:i]), theirs.seal([]byte("text"))} {
			_, err := ours.open(packet)
			require.Error(t, err)
		}
	}
	plain, err := ours.open(sealed)
	require.NoError(t, err)
	require.Equal(t, "text", string(plain))
}

func TestAFullQueueLeavesAHoleThatNamesItsTopic(t *testing.T) {
	out := outbox{metrics: metrics.New()}
	kept, lost := bridge.Topic{Name: "kept"}, bridge.Topic{Name: "lost"}
	out.add(record{to: address{topic: kept}})
	had := out.take(false)[0].header.serial

	body := make([]byte, 1<<20)
	for range maxQueuedBytes / len(body) {
		out.add(record{kind: kindPresence, body: body})
	}
	require.Zero(t, out.dropped.Load())
	out.add(record{to: address{topic: lost}})
	var drops dto.Metric
	require.NoError(t, out.metrics.BusQueueFull.Write(&drops))
	require.Equal(t, 1.0, drops.GetCounter().GetValue())

	next := out.take(false)[0].header
	require.Greater(t, next.lastForAll, had)
	require.Greater(t, next.lastBroadcast, had)
	topics := out.topicsAfter(had)
	require.True(t, topics.has(bucketOf(lost)))
	require.False(t, topics.has(bucketOf(kept)))
}

func TestAPacketInPartsSurvivesArrivingTwice(t *testing.T) {
	var packets []string
	unfinished, sender := assembler{}, uuid.New()
	for offset, text := range []string{"a", "b", "c"} {
		for range 2 {
			if whole := unfinished.add(append(Fields{}.Bytes(sender[:]).Number(uint64(offset)).Flag(text == "c"), text...)); whole != nil {
				packets = append(packets, string(whole))
			}
		}
	}
	require.Equal(t, []string{"abc"}, packets)
}
