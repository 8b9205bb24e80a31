package bench

import (
	"bytes"
	"compress/flate"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestRealisticPayloadsHaveTheirSizeAndAStamp(t *testing.T) {
	for _, size := range []int{18, 20, 42, 43, 200, 10_000, 1_000_000} {
		payload := realisticPayload(size).write(7, time.Second)
		require.Len(t, payload, size)
		require.True(t, json.Valid(payload))
		require.Equal(t, "00000007", string(findStamp(payload)[:serialDigits]))
	}
}

func TestRealisticPayloadDoesNotCompressToNothing(t *testing.T) {
	var packed bytes.Buffer
	packer, err := flate.NewWriter(&packed, flate.BestCompression)
	require.NoError(t, err)
	_, err = packer.Write(realisticPayload(100_000).write(0, 0))
	require.NoError(t, err)
	require.NoError(t, packer.Close())
	require.Greater(t, packed.Len(), 20_000)
}

func TestVariationsKeepTheAudienceOfAMessage(t *testing.T) {
	for name, test := range map[string]struct {
		workload workload
		audience float64
	}{
		"plain":           {workload{sockets: 1000, topics: 100, joins: 1}, 10},
		"skewed messages": {workload{sockets: 1000, topics: 100, joins: 1, skewedMessages: true}, 10},
		"skewed sockets":  {workload{sockets: 1000, topics: 100, joins: 1, skewedSockets: true}, 10},
		"many joins":      {workload{sockets: 1000, topics: 10_000, joins: 100}, 10},
		"echo and room":   {workload{sockets: 600, topics: 1, joins: 1, echoAndRoom: true}, 3.5},
	} {
		s := stage{workload: test.workload, members: test.workload.members()}
		topics := s.sendingOrder()
		f := fleet{ledger: newLedger(topics), reach: reach(topics, s.members)}
		require.Equal(t, test.audience, f.audience(), name)
	}
}

func TestLateSenderStillGetsEveryBatchWithItsDueTime(t *testing.T) {
	longAgo := now() - time.Hour
	next := onSchedule(newLedger(topicNames(1)), 1, longAgo, time.Second, 3*time.Second)
	for i := range time.Duration(3) {
		messages, err := next(t.Context())
		require.NoError(t, err)
		sentAt, err := findStamp(messages[0].payload).sentAt()
		require.NoError(t, err)
		require.Equal(t, longAgo+i*1e9, sentAt)
	}
	messages, err := next(t.Context())
	require.NoError(t, err)
	require.Nil(t, messages)
}
