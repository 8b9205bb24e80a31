package bench

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestCutFrameWaitsForTheWholeFrame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.OneOf(rapid.IntRange(0, 130), rapid.IntRange(65_530, 65_540)).Draw(t, "size")
		payload := bytes.Repeat([]byte{'p'}, size)
		// A server's frame is a client's without the mask.
		frame := clientFrame(opBinary, payload)
		frame = slices.Delete(frame, len(frame)-size-4, len(frame)-size)
		frame[1] &^= 0x80

		cut := rapid.IntRange(0, len(frame)-1).Draw(t, "cut")
		_, _, _, whole := cutFrame(frame[:cut])
		require.False(t, whole)

		op, got, rest, whole := cutFrame(append(frame, "next"...))
		require.True(t, whole)
		require.EqualValues(t, opBinary, op)
		require.Equal(t, payload, got)
		require.Equal(t, "next", string(rest))
	})
}

func TestStampIsFoundInsideAnEnvelope(t *testing.T) {
	payload := newLedger(topicNames(1)).next(1)[0].payload
	require.Len(t, payload, payloadSize)
	require.True(t, json.Valid(payload))
	require.Len(t, findStamp(payload), stampSize)
	require.Equal(t, findStamp(payload), findStamp(append([]byte("\x04~\x01 a~b"), payload...)))
	require.Nil(t, findStamp([]byte(`{"cut":"~~0000`)))
}
