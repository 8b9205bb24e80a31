package changes

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// entry is one binding of one subscription.
type entry struct {
	*plannedBinding
	subscription *Subscription
	// place is the binding's number in its plan.
	place int
	// seen starts as the binding's definitions, and follows the tables. It may be shared: replace it, never modify it.
	seen map[string]definition
	// accessSince is the seq of the last row that may be from before a change of access that it has seen.
	accessSince int64
	// keepsRows says that the subscription takes the table's DELETEs, as it must to keep a copy of the rows.
	keepsRows bool
}

// follows reports whether every column that the entry has seen still has its name. Images go
// by name, so otherwise a value could be shown under the privileges and policies of another column.
func (e *entry) follows(identity string, t *table) bool {
	before, known := e.seen[identity]
	if !known || !strings.HasPrefix(t.Layout, before.Layout) {
		return false
	}
	if len(t.Layout) > len(before.Layout) {
		e.see(identity, definition{t.Layout, before.Access})
	}
	return true
}

func (e *entry) see(identity string, d definition) {
	e.seen = maps.Clone(e.seen)
	e.seen[identity] = d
}

type entrySet map[*entry]struct{}

// indexedColumn is a column, and the type that its keys were spelled for. The zero value is for entries that have no keys.
type indexedColumn struct{ name, as string }

// keyOf returns an image's key, which is "" with false for NULL. known is false if the image lacks the column.
func (c indexedColumn) keyOf(i *image) (key string, isSet, known bool) {
	value, known := i.exact(c.name, false)
	return value.String(), value.Type != gjson.Null, known
}

// index finds the entries that a row may be for, by the row's topic, a column and that column's value.
// Entries with wildcards are under the topic "".
type index struct {
	subscriptions map[*Subscription]struct{}
	topics        map[string]map[indexedColumn]map[string]entrySet
}

func newIndex() *index {
	return &index{map[*Subscription]struct{}{}, map[string]map[indexedColumn]map[string]entrySet{}}
}

// filedUnder gives an entry that has no indexed column the one key "".
func (e *entry) filedUnder() []string {
	if !e.isIndexed() {
		return []string{""}
	}
	return e.keys
}

func ensure[K, L comparable, V any, M ~map[L]V](in map[K]M, key K) M {
	if in[key] == nil {
		in[key] = M{}
	}
	return in[key]
}

func (x *index) add(s *Subscription) {
	x.subscriptions[s] = struct{}{}
	for _, e := range s.entries {
		for _, key := range e.filedUnder() {
			ensure(ensure(ensure(x.topics, e.topic), e.indexed), key)[e] = struct{}{}
		}
	}
}

func (x *index) remove(s *Subscription) {
	delete(x.subscriptions, s)
	for _, e := range s.entries {
		byColumn := x.topics[e.topic]
		byKey := byColumn[e.indexed]
		for _, key := range e.filedUnder() {
			if delete(byKey[key], e); len(byKey[key]) == 0 {
				delete(byKey, key)
			}
		}
		if len(byKey) == 0 {
			delete(byColumn, e.indexed)
		}
		if len(byColumn) == 0 {
			delete(x.topics, e.topic)
		}
	}
}

// wanted returns those of the topics that some entry may be for. The topic "" stands for any.
func (x *index) wanted(topics []string) []string {
	if slices.Contains(topics, "") {
		return x.everyTopic()
	}
	return slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return x.topics[topic] == nil && x.topics[""] == nil })
}

// everyTopic returns the topics that entries name, and "" if some have wildcards.
func (x *index) everyTopic() []string { return slices.Collect(maps.Keys(x.topics)) }

// unindexed returns the entries that every row of a topic must be tried on.
func (x *index) unindexed(topic string) []*entry {
	named, wild := x.topics[topic][indexedColumn{}][""], x.topics[""][indexedColumn{}][""]
	return slices.AppendSeq(slices.Collect(maps.Keys(named)), maps.Keys(wild))
}

// entriesOf yields an entry once for each of its keys.
func entriesOf(byKey map[string]entrySet) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, entries := range byKey {
			for e := range entries {
				if !yield(e) {
					return
				}
			}
		}
	}
}
