package authz

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/singleflight"

	"pgcast/bridge"
)

const (
	// watchesMaxAge is how long a new watch can go unnoticed.
	watchesMaxAge = 100 * time.Millisecond
	// watchesTimeout is how long a message waits for the list of watches before the last one is used.
	watchesTimeout = 2 * time.Second
)

// rowEvents are the events that a watch sends.
var rowEvents = []string{"INSERT", "UPDATE", "DELETE"}

// Watches knows which topics fit the template of a watch. On those, only the database may send row events.
// Many applications have an event called "update" on other topics, so the list is kept for the whole node.
type Watches struct {
	pool    *pgxpool.Pool
	health  func() error
	loading singleflight.Group
	known   atomic.Pointer[watchList]
}

type watchList struct {
	watches []watch
	readAt  time.Time
}

type watch struct {
	topics  *regexp.Regexp
	private bool
}

// LoadWatches reads the list for the first time. While health returns an error, the last list stands.
func LoadWatches(ctx context.Context, pool *pgxpool.Pool, health func() error) (*Watches, error) {
	w := &Watches{pool: pool, health: health}
	w.known.Store(&watchList{})
	return w, w.load(ctx)
}

// Reserves reports whether an event on a topic would pass for a watch's.
func (w *Watches) Reserves(topic bridge.Topic, event string) bool {
	if !isRowEvent(event) {
		return false
	}
	if time.Since(w.known.Load().readAt) > watchesMaxAge && w.health() == nil {
		// After a failure the last list stands too, so that broadcasts go on while the database is away.
		_, _, _ = w.loading.Do("", func() (any, error) {
			ctx, cancel := context.WithTimeout(context.Background(), watchesTimeout)
			defer cancel()
			return nil, w.load(ctx)
		})
	}
	return slices.ContainsFunc(w.known.Load().watches, func(known watch) bool {
		return known.private == topic.Private && known.topics.MatchString(topic.Name)
	})
}

// isRowEvent ignores case, as Supabase's clients do when they pick a listener. Mapping twice covers the Turkish İ and ı.
func isRowEvent(event string) bool {
	return len(event) <= len("İNSERT")+1 && slices.Contains(rowEvents, strings.ToUpper(strings.ToLower(event)))
}

func (w *Watches) load(ctx context.Context) error {
	previous, list := w.known.Load(), &watchList{readAt: time.Now()}
	compiled := make(map[string]*regexp.Regexp, len(previous.watches))
	for _, known := range previous.watches {
		compiled[known.topics.String()] = known.topics
	}
	rows, _ := w.pool.Query(ctx, "select pattern, private from realtime._watched_topics()")
	var pattern string
	var private bool
	_, err := pgx.ForEachRow(rows, []any{&pattern, &private}, func() (err error) {
		if compiled[pattern] == nil {
			compiled[pattern], err = regexp.Compile(pattern)
		}
		list.watches = append(list.watches, watch{compiled[pattern], private})
		return err
	})
	if err != nil {
		return fmt.Errorf("read the watches' topics: %w", err)
	}
	w.known.Store(list)
	return nil
}
