package cursor

import (
	"encoding/base64"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

const universe = 40

func randomRanges(random *rand.Rand) (ranges Ranges) {
	for xid := range int64(universe) {
		if random.IntN(3) == 0 {
			ranges = ranges.extend(Range{xid, xid + 1})
		}
	}
	return ranges
}

func (rs Ranges) has(xid int64) bool {
	for _, r := range rs {
		if r.First <= xid && xid < r.End {
			return true
		}
	}
	return false
}

func randomCursor(random *rand.Rand) Cursor {
	visibility := func() Visibility {
		return Visibility{Running: randomRanges(random), Floor: random.Int64N(1000), Removals: random.Int64N(5)}
	}
	at := At(Snapshot{Seq: random.Int64N(1 << 50), Time: random.Int64N(1<<52) - 1<<40, Visibility: visibility()})
	if random.IntN(2) == 0 {
		at.late = &latePosition{towards: visibility(), xid: random.Int64N(universe), seq: random.Int64N(1000)}
	}
	return at
}

func TestRunningCoversListedAndUnlistedTransactions(t *testing.T) {
	running, err := Running("10:20:10,11,15,19", 3)
	require.NoError(t, err)
	require.Equal(t, "{[10,12),[15,16),[19,23)}", running.String())

	running, err = Running("20:20:", 0)
	require.NoError(t, err)
	require.Equal(t, "{}", running.String())

	_, err = Running("20", 0)
	require.Error(t, err)
}

func TestMinusIsSetDifference(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		a, b := randomRanges(random), randomRanges(random)
		var want Ranges
		for xid := range int64(universe) {
			if a.has(xid) && !b.has(xid) {
				want = want.extend(Range{xid, xid + 1})
			}
		}
		require.Equal(t, want, a.minus(b), "%v minus %v", a, b)
	}
}

func TestCursorsSurviveEncoding(t *testing.T) {
	random, codec := rand.New(rand.NewPCG(2, 2)), NewCodec([]byte("key"))
	for range 2000 {
		at := randomCursor(random)
		decoded, err := codec.Decode(" " + codec.Encode(at) + "\r\n")
		require.NoError(t, err)
		require.Equal(t, at, decoded)
	}
}

func TestACursorIsValidOnlyForItsTopic(t *testing.T) {
	random, codec := rand.New(rand.NewPCG(5, 5)), NewCodec([]byte("key"))
	codecs := []*Codec{codec, codec.For("", false), codec.For("a", false), codec.For("a", true), codec.For("ab", true)}
	for range 200 {
		at := randomCursor(random)
		for _, maker := range codecs {
			for _, reader := range codecs {
				if _, err := reader.Decode(maker.Encode(at)); reader == maker {
					require.NoError(t, err)
				} else {
					require.ErrorIs(t, err, ErrForeign)
				}
			}
		}
	}
}

func TestAlteredAndForeignCursorsAreRefused(t *testing.T) {
	random, codec := rand.New(rand.NewPCG(3, 3)), NewCodec([]byte("key"))
	for range 2000 {
		text := codec.Encode(randomCursor(random))
		_, err := NewCodec([]byte("another key")).Decode(text)
		require.ErrorIs(t, err, ErrForeign)

		raw, err := base64.RawURLEncoding.DecodeString(text)
		require.NoError(t, err)
		raw[random.IntN(len(raw))] ^= 1 << random.IntN(8)
		_, err = codec.Decode(base64.RawURLEncoding.EncodeToString(raw))
		require.Error(t, err)
	}
}

func FuzzParse(f *testing.F) {
	random, codec := rand.New(rand.NewPCG(4, 4)), NewCodec([]byte("key"))
	for range 20 {
		raw, _ := base64.RawURLEncoding.DecodeString(codec.Encode(randomCursor(random)))
		f.Add(raw[:len(raw)-signatureSize])
	}
	f.Add([]byte{2, 0, 0, 0, 0, 0xfe, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, data []byte) {
		at, ok := parse(data)
		if !ok {
			return
		}
		end := int64(-1)
		for _, r := range at.Running {
			require.True(t, end < r.First && r.First < r.End, "ranges out of order: %v", at.Running)
			end = r.End
		}
		again, err := codec.Decode(codec.Encode(at))
		require.NoError(t, err)
		require.Equal(t, at, again)
	})
}
