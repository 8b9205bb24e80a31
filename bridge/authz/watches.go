package authz

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/singleflight"

	"pgcast/bridge"
	"pgcast/internal/database"
	"pgcast/internal/wait"
)

const (
	// watchesMaxAge is how long a new watch can go unnoticed.
	watchesMaxAge = 100 * time.Millisecond
	// watchesRefresh is how often an idle node reloads the list, so that it has a recent one if the database goes down.
	watchesRefresh = 30 * time.Second
	// watchesTimeout is how long a message waits for the list of watches before the last one is used.
	watchesTimeout = 2 * time.Second
)

// rowEvents are the events that a watch sends.
var rowEvents = []string{"INSERT", "UPDATE", "DELETE"}

// Watches knows which topics fit the template of a watch. On those, only the database may send row events.
// The list is cached for the whole node, because clients often send an event called "update" on other topics.
type Watches struct {
	pool    *database.Pool
	health  func() error
	loading singleflight.Group
	known   atomic.Pointer[watchList]
}

type watchList struct {
	watches     []watch
	usableUntil time.Time
}

type watch struct {
	topics  *regexp.Regexp
	private bool
}

// LoadWatches reads the list for the first time. While health returns an error, the last list is used.
func LoadWatches(ctx context.Context, pool *database.Pool, health func() error) (*Watches, error) {
	w := &Watches{pool: pool, health: health}
	w.known.Store(&watchList{})
	return w, w.load(ctx)
}

// Run keeps the list recent, even if no client sends a row event, until ctx ends.
func (w *Watches) Run(ctx context.Context) {
	for wait.Sleep(ctx, watchesRefresh) {
		w.refresh(ctx)
	}
}

// refresh keeps the last list for a while after a failure, so that broadcasts go on when the database does not answer.
func (w *Watches) refresh(ctx context.Context) {
	_, _, _ = w.loading.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(ctx, watchesTimeout)
		defer cancel()
		err := w.load(ctx)
		if err != nil {
			w.known.Store(&watchList{watches: w.known.Load().watches, usableUntil: time.Now().Add(watchesTimeout)})
		}
		return nil, err
	})
}

// Reserves reports whether subscribers could mistake an event on a topic for one that a watch sent.
func (w *Watches) Reserves(topic bridge.Topic, event string) bool {
	if !isRowEvent(event) {
		return false
	}
	if time.Now().After(w.known.Load().usableUntil) && w.health() == nil {
		w.refresh(context.Background())
	}
	return slices.ContainsFunc(w.known.Load().watches, func(known watch) bool {
		return known.private == topic.Private && known.topics.MatchString(topic.Name)
	})
}

// isRowEvent ignores case, as Supabase's clients do when they pick a listener. Mapping twice covers the Turkish İ and ı.
func isRowEvent(event string) bool {
	const letters = len("INSERT") // UPDATE and DELETE are as long, so most events are ruled out by their length.
	return utf8.RuneCountInString(event) == letters && slices.Contains(rowEvents, strings.ToUpper(strings.ToLower(event)))
}

func (w *Watches) load(ctx context.Context) error {
	previous, list := w.known.Load(), &watchList{usableUntil: time.Now().Add(watchesMaxAge)}
	compiled := make(map[string]*regexp.Regexp, len(previous.watches))
	for _, known := range previous.watches {
		compiled[known.topics.String()] = known.topics
	}
	type template struct {
		Pattern string
		Private bool
	}
	templates, err := database.Collect[template](ctx, w.pool, "select pattern, private from realtime._watched_topics()")
	if err != nil {
		return fmt.Errorf("read the watches' topics: %w", err)
	}
	for _, t := range templates {
		if compiled[t.Pattern] == nil {
			if compiled[t.Pattern], err = regexp.Compile(t.Pattern); err != nil {
				return fmt.Errorf("read a watch's topics: %w", err)
			}
		}
		list.watches = append(list.watches, watch{compiled[t.Pattern], t.Private})
	}
	w.known.Store(list)
	return nil
}
