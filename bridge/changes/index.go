package changes

import (
	"iter"
	"maps"
	"slices"
	"strings"
)

// entry is one wish of one subscription.
type entry struct {
	*plannedWish
	subscription *Subscription
	// place is the wish's number in its plan.
	place int
	// seen starts as the wish's layouts, and follows added columns. It may be shared: replace it, never modify it.
	seen map[string]string
}

// follows reports whether every column that the entry has seen still has its name. Images go
// by name, so otherwise a value could be judged by the privileges and policies of another column.
func (e *entry) follows(identity string, t *table) bool {
	layout, known := e.seen[identity]
	if !known || !strings.HasPrefix(t.Layout, layout) {
		return false
	}
	if len(t.Layout) > len(layout) {
		e.seen = maps.Clone(e.seen)
		e.seen[identity] = t.Layout
	}
	return true
}

type entrySet map[*entry]struct{}

// indexedColumn is a column, and the type that its keys were spelled for.
type indexedColumn struct{ name, as string }

// index finds the entries that a row may be for, by table, column and value. Those with
// wildcards are under the table "".
type index struct {
	subscriptions map[*Subscription]struct{}
	tables        map[string]map[indexedColumn]map[string]entrySet
}

func newIndex() *index {
	return &index{map[*Subscription]struct{}{}, map[string]map[indexedColumn]map[string]entrySet{}}
}

// filedUnder gives an entry with no keys the one key "", under the zero column.
func (e *entry) filedUnder() []string {
	if e.keys == nil {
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
		byKey := ensure(ensure(x.tables, e.identity), e.indexed)
		for _, key := range e.filedUnder() {
			ensure(byKey, key)[e] = struct{}{}
		}
	}
}

func (x *index) remove(s *Subscription) {
	delete(x.subscriptions, s)
	for _, e := range s.entries {
		byColumn := x.tables[e.identity]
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
			delete(x.tables, e.identity)
		}
	}
}

// wanted returns those of the tables that some entry may be for.
func (x *index) wanted(tables []string) []string {
	return slices.DeleteFunc(slices.Clone(tables), func(table string) bool { return x.tables[table] == nil && x.tables[""] == nil })
}

// everyTable returns the tables that entries name, and "" if some have wildcards.
func (x *index) everyTable() []string { return slices.Collect(maps.Keys(x.tables)) }

// unindexed returns the entries that every row of a table must be tried on.
func (x *index) unindexed(table string) []*entry {
	named, wild := x.tables[table][indexedColumn{}][""], x.tables[""][indexedColumn{}][""]
	return slices.AppendSeq(slices.Collect(maps.Keys(named)), maps.Keys(wild))
}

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
