package budget

import (
	"bytes"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

type holder struct{ evicted bool }

func (h *holder) Evict() { h.evicted = true }

func fullHeap() int64 { return 1 << 40 }

func open(n *Node, bytes int) (*Account, *holder) {
	h := &holder{}
	a := n.Open(h)
	a.Add(bytes)
	return a, h
}

func TestTheLargestHoldersGoFirst(t *testing.T) {
	n := New(10*mebibyte, 8*mebibyte, fullHeap)
	_, medium := open(n, 3*mebibyte)
	largest, large := open(n, 6*mebibyte)
	newcomer, small := open(n, 0)
	require.ErrorIs(t, largest.Reserve(3*mebibyte), ErrSocketFull)
	require.NoError(t, newcomer.Reserve(2*mebibyte))
	require.Equal(t, []bool{true, false, false}, []bool{large.evicted, medium.evicted, small.evicted})

	largest.Add(-6 * mebibyte)
	require.EqualValues(t, 5*mebibyte, n.Held(), "what an evicted account releases later is not taken off twice")
}

func TestANodeFullOfSmallHoldersRefusesAndEvictsNobody(t *testing.T) {
	n := New(100_000, mebibyte, fullHeap)
	_, first := open(n, 100_000)
	newcomer, second := open(n, 0)
	require.ErrorIs(t, newcomer.Reserve(1), ErrNodeFull)
	require.False(t, first.evicted || second.evicted)
	require.EqualValues(t, 100_000, n.Held())
}

func TestSharedFramesEvictNobodyWhileTheHeapIsSmall(t *testing.T) {
	n := New(10*mebibyte, 8*mebibyte, func() int64 { return 3 * mebibyte })
	for range 100 {
		open(n, 3*mebibyte)
	}
	require.NoError(t, n.MakeSpace())
	require.EqualValues(t, 300*mebibyte, n.Held())
}

func TestAMessageCountsWhileItArrives(t *testing.T) {
	for _, size := range []int{0, 1, chunkBytes, chunkBytes + 1, 100_000} {
		n := New(mebibyte, mebibyte, fullHeap)
		sent := bytes.Repeat([]byte("abc"), size)[:size]
		message, counted, err := n.Open(nil).Read(iotest.HalfReader(bytes.NewReader(sent)))
		require.NoError(t, err)
		require.Equal(t, sent, message)
		require.EqualValues(t, counted, n.Held())
	}
	a, h := open(New(mebibyte, 8*mebibyte, fullHeap), 0)
	endless := bytes.NewReader(make([]byte, 4*mebibyte))
	_, _, err := a.Read(endless)
	require.ErrorIs(t, err, ErrNodeFull)
	require.True(t, h.evicted)
	require.Equal(t, 3*mebibyte, endless.Len())
}
