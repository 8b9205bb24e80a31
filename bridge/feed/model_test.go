package feed

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/internal/database"
	"pgcast/internal/pgtest"
)

var codec = cursor.NewCodec([]byte("key"))

func newTestFeed(t *testing.T, db *pgtest.DB, rows int) *Feed {
	t.Helper()
	config, err := database.ParseURL("url", db.URL)
	require.NoError(t, err)
	pool, err := database.NewPool(config, database.PoolOptions{Size: 1, Prepare: PreparePoll})
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return New(pool, rows)
}

// follower is a reader that keeps nothing but its cursor's text.
type follower struct {
	topic *bridge.Topic
	text  string
	seen  []int
	// polled counts the rows that came by [Feed.Poll].
	polled int
}

func newFollower(t *testing.T, feed *Feed, topic *bridge.Topic) *follower {
	t.Helper()
	snapshot, err := feed.Snapshot(t.Context())
	require.NoError(t, err)
	return &follower{topic: topic, text: codec.Encode(cursor.At(snapshot))}
}

func (f *follower) position(t *testing.T) cursor.Cursor {
	t.Helper()
	at, err := codec.Decode(f.text)
	require.NoError(t, err)
	return at
}

// read goes towards a new snapshot, and stops in mid-page after limit rows.
func (f *follower) read(ctx context.Context, feed *Feed, limit int, betweenPages func()) error {
	from, err := codec.Decode(f.text)
	if err != nil {
		return err
	}
	// take reports whether to go on.
	take := func(page Page) bool {
		for _, m := range page.Messages {
			n, _ := strconv.Atoi(m.Event)
			f.seen, f.text = append(f.seen, n), codec.Encode(m.Cursor())
			if limit--; limit == 0 {
				return false
			}
		}
		f.text = codec.Encode(page.Next)
		return !page.Last
	}
	if f.topic == nil {
		page, err := feed.Poll(ctx, from)
		if page.Last {
			f.polled += len(page.Messages)
		}
		if err != nil || !take(page) {
			return err
		}
	}
	snapshot, err := feed.Snapshot(ctx)
	for err == nil {
		betweenPages()
		if from, err = codec.Decode(f.text); err != nil {
			return err
		}
		var page Page
		if page, err = feed.Read(ctx, from, snapshot, Selection{Topic: f.topic}); err == nil && !take(page) {
			break
		}
	}
	return err
}

func (f *follower) readAll(ctx context.Context, feed *Feed) error {
	return f.read(ctx, feed, -1, func() {})
}

// modelRow is a message that was committed.
type modelRow struct {
	topic bridge.Topic
	// sentAt and committedAt are steps of the model.
	transaction, sentAt, committedAt int
}

type modelWriter struct {
	conn       *pgx.Conn
	open       bool
	prepared   string
	sent       []int
	savepoints []int
}

// model makes writers take random steps, and remembers what they committed.
type model struct {
	t         *testing.T
	random    *rand.Rand
	writers   []*modelWriter
	step      int
	rows      map[int]modelRow
	committed []int
}

var modelTopics = []bridge.Topic{{Name: "a", Private: true}, {Name: "a"}, {Name: "b", Private: true}}

func (m *model) exec(w *modelWriter, statement string, args ...any) {
	_, err := w.conn.Exec(m.t.Context(), statement, args...)
	require.NoError(m.t, err)
}

func (m *model) write() {
	w := m.writers[m.random.IntN(len(m.writers))]
	m.step++
	switch choice := m.random.IntN(20); {
	case w.prepared != "":
		m.end(w, choice < 15)
	case !w.open:
		m.exec(w, "begin")
		w.open = true
	case choice < 10:
		topic := modelTopics[m.random.IntN(len(modelTopics))]
		m.exec(w, "select realtime.send('{}', $1, $2, $3)", strconv.Itoa(m.step), topic.Name, topic.Private)
		m.rows[m.step], w.sent = modelRow{topic: topic, sentAt: m.step}, append(w.sent, m.step)
	case choice == 10:
		m.exec(w, "select pg_current_xact_id()") // An early xid with late rows.
	case choice == 11:
		m.exec(w, "savepoint s")
		w.savepoints = append(w.savepoints, len(w.sent))
	case choice == 12 && len(w.savepoints) > 0:
		m.exec(w, "rollback to s")
		w.sent = w.sent[:w.savepoints[len(w.savepoints)-1]]
	case choice == 13:
		w.prepared = fmt.Sprintf("'%s %d'", m.t.Name(), m.step)
		m.exec(w, "prepare transaction "+w.prepared)
	default:
		m.end(w, choice < 19)
	}
}

func (m *model) end(w *modelWriter, commit bool) {
	statement := map[bool]string{true: "commit", false: "rollback"}[commit]
	if w.prepared != "" {
		statement += " prepared " + w.prepared
	}
	m.exec(w, statement)
	if commit {
		for _, n := range w.sent {
			row := m.rows[n]
			row.transaction, row.committedAt = m.step, m.step
			m.rows[n], m.committed = row, append(m.committed, n)
		}
	}
	*w = modelWriter{conn: w.conn}
}

// check requires that a follower saw its rows once each, and in the promised order.
func (m *model) check(f *follower) {
	want := slices.DeleteFunc(slices.Clone(m.committed), func(n int) bool { return f.topic != nil && m.rows[n].topic != *f.topic })
	require.NotEmpty(m.t, want)
	require.Equal(m.t, slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(f.seen)))
	for i, first := range f.seen {
		for _, second := range f.seen[i+1:] {
			a, b := m.rows[first], m.rows[second]
			if b.committedAt < a.sentAt || (a.transaction == b.transaction && b.sentAt < a.sentAt) {
				require.Failf(m.t, "out of order", "%+v came before %+v", a, b)
			}
		}
	}
}

func TestCursorIsExactUnderRandomTransactions(t *testing.T) {
	t.Parallel()
	db := pgtest.Cluster(t, map[string]string{"max_prepared_transactions": "10"}).Install()
	var writers []*modelWriter
	for range 5 {
		writers = append(writers, &modelWriter{conn: db.Conn()})
	}
	var polled, read int
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &model{t: t, random: rand.New(rand.NewPCG(seed, 0)), writers: writers, rows: map[int]modelRow{}}
			// Followers move between two nodes, which read in pages of different sizes.
			feeds := []*Feed{newTestFeed(t, db, 2), newTestFeed(t, db, 12)}
			followers := []*follower{newFollower(t, feeds[0], nil), newFollower(t, feeds[1], nil)}
			for i := range modelTopics {
				followers = append(followers, newFollower(t, feeds[0], &modelTopics[i]))
			}
			for range 120 {
				for range m.random.IntN(8) {
					m.write()
				}
				feed := feeds[m.random.IntN(2)]
				if m.random.IntN(20) == 0 {
					feed.server = "" // As after a restart.
				}
				require.NoError(t, followers[m.random.IntN(len(followers))].read(t.Context(), feed, 1+m.random.IntN(25), m.write))
			}
			for _, w := range writers {
				if m.step++; w.open {
					m.end(w, true)
				}
			}
			for _, f := range followers {
				require.NoError(t, f.readAll(t.Context(), feeds[1]))
				m.check(f)
			}
			polled, read = polled+followers[0].polled, read+len(followers[0].seen)
		})
	}
	require.InDelta(t, 0.5, float64(polled)/float64(read), 0.4, "both ways of reading must be tried")
}
