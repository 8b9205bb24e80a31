package feed

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestThePollIsPreparedOnADirectConnection(t *testing.T) {
	t.Parallel()
	feed := newTestFeed(t, pgtest.New(t), PageRows)
	var prepared []string
	require.NoError(t, feed.pool.QueryRow(t.Context(), "select array(select statement from pg_prepared_statements)").Scan(&prepared))
	require.Equal(t, []string{pollQuery}, prepared)
}

func TestAPollFindsRowsWhateverTheirTime(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	feed := newTestFeed(t, db, PageRows)
	f := newFollower(t, feed, nil)
	var want []int
	for _, offsets := range [][]string{{"0"}, {"0"}, {"-2 days", "0"}, {"0"}, {"0", "2 days"}, {"0"}, {"0"}, {"-1 hour"}, {"0"}} {
		for _, offset := range offsets {
			want = append(want, len(want))
			db.Exec(`insert into realtime.messages (topic, extension, event, payload, inserted_at)
				values ('a', 'broadcast', $1::integer, '{}', now() + $2::text::interval)`, len(want)-1, offset)
		}
		require.NoError(t, f.readAll(t.Context(), feed))
		require.Equal(t, want, f.seen)
	}
	require.Equal(t, len(want), f.polled)
}

func TestAPollTellsWhetherAnotherSenderIsUnderWay(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	feed := newTestFeed(t, db, PageRows)
	at := newFollower(t, feed, nil).position(t)
	isQuiet := func() bool {
		page, err := feed.Poll(t.Context(), at)
		require.NoError(t, err)
		require.Len(t, page.Messages, 1)
		at = page.Next
		return page.Quiet
	}
	const send = "select realtime.send('{}', 'e', 'a')"
	db.Exec(send)
	commit := db.Begin(send)
	require.False(t, isQuiet())
	commit()
	require.True(t, isQuiet())
}
