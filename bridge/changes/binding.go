package changes

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"pgcast/bridge"
)

const (
	// MaxBindings is how many bindings one subscription may have.
	MaxBindings = 100
	maxSelected = 1600
	wildcard    = "*"
)

// Binding is a kind of change that a subscriber asks for: one postgres_changes entry.
type Binding struct {
	// Event is INSERT, UPDATE or DELETE in any case; anything else means all.
	Event string
	// Schema and Table may be "*".
	Schema, Table, Filter string
	// Select narrows the columns, unless it is nil.
	Select []string
}

// BindingError is why a binding is refused. Its text is for the subscriber.
type BindingError struct {
	Text string
	// InFilter says that the filter could not be parsed.
	InFilter bool
}

func (r *BindingError) Error() string { return r.Text }

func refuse(format string, args ...any) error {
	return &BindingError{Text: fmt.Sprintf(format, args...)}
}

// plannedBinding is a binding that has been checked against the database. Plans share it: never modify it.
type plannedBinding struct {
	Binding
	conditions []condition
	// filtered has the column of each condition.
	filtered []string
	// selection is the same for the same Select.
	selection string

	// identity is the table's qualified name, and topic the name that its rows are stored under. Both are empty with a wildcard.
	identity, topic string
	// tables counts the captured tables that it covered when it was planned.
	tables int
	// horizon is the oldest transaction that was running then.
	horizon uint64
	// definitions are those of its tables, by identity, from before any row that it gets.
	definitions map[string]definition
	// If a column is indexed, only rows that have one of the keys there can match.
	indexed indexedColumn
	keys    []string
}

// parseBinding does the checks that need no database.
func parseBinding(binding Binding) (*plannedBinding, error) {
	if binding.Event = strings.ToUpper(binding.Event); !isOperation(binding.Event) {
		binding.Event = wildcard
	}
	b := &plannedBinding{Binding: binding}
	if b.Select != nil {
		b.selection = fmt.Sprintf("%q", b.Select)
	}
	if text := b.Schema + b.Table + b.Filter; !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return nil, refuse("schema, table and filter must be UTF-8 text with no NUL")
	}
	var err error
	if b.conditions, err = parseFilter(b.Filter); err != nil {
		return nil, &BindingError{Text: err.Error(), InFilter: true}
	}
	for _, c := range b.conditions {
		b.filtered = append(b.filtered, c.Column)
	}
	switch {
	case max(len(b.Schema), len(b.Table)) > bridge.MaxNameBytes || len(b.Select) > maxSelected:
		return nil, refuse("a name has at most %d bytes, and select at most %d columns", bridge.MaxNameBytes, maxSelected)
	case b.isWild() && b.Select != nil:
		return nil, refuse("select needs one schema and one table")
	}
	return b, nil
}

func (b *plannedBinding) isWild() bool { return b.Schema == wildcard || b.Table == wildcard }

func (b *plannedBinding) isIndexed() bool { return b.indexed != indexedColumn{} }

// filtersInDatabase reports whether the binding has a filter that the index does not settle.
func (b *plannedBinding) filtersInDatabase() bool {
	return len(b.conditions) > 1 || (len(b.conditions) == 1 && !b.isIndexed())
}

// covers reports whether a wildcard stands for a table: its names fit, and the role may read it and the filter's columns.
func (b *plannedBinding) covers(t *table) bool {
	_, lacksColumn := t.unreadable(b.filtered)
	return b.fits(t.Schema, t.Name) && t.Readable && !lacksColumn
}

func (b *plannedBinding) fits(schema, table string) bool {
	return (b.Schema == wildcard || b.Schema == schema) && (b.Table == wildcard || b.Table == table)
}

func (b *plannedBinding) wants(kind string) bool { return b.Event == wildcard || b.Event == kind }

// mayWant is true for a gap, and for an update that the subscriber might be told of as a DELETE.
func (b *plannedBinding) mayWant(r *row) bool {
	return b.wants(r.kind) || !isOperation(r.kind) || (r.kind == kindUpdate && b.Event == kindDelete)
}

// hasKeyOf reports whether a version of a row that the index found has one of the binding's keys.
func (b *plannedBinding) hasKeyOf(r *row, v version) bool {
	if r.kind != kindUpdate || !b.isIndexed() {
		return true // Only an update has another version that it might have been found by.
	}
	key, isSet, _ := b.indexed.keyOf(r.image(v))
	return isSet && slices.Contains(b.keys, key)
}

// checkColumns refuses what the role may not read. It also keeps a filter from telling what a hidden column holds.
func (b *plannedBinding) checkColumns(t *table, v view) error {
	if !t.Readable {
		return refuse("role %s may not select from %s", v.role, v.name)
	}
	if t.Policies != nil {
		for _, name := range t.Policies.Columns {
			if c := t.column(name); c != nil && c.Virtual {
				return refuse("the policies of %s use the virtual column %q, whose value triggers do not see", v.name, name)
			} else if c == nil && name != "tableoid" {
				return refuse("the policies of %s use the system column %q, which is not captured", v.name, name)
			}
		}
	}
	for _, names := range [][]string{b.filtered, b.Select} {
		if name, found := t.unreadable(names); found {
			return refuse("%s has no column %.100q that role %s may select", v.name, name, v.role)
		}
	}
	return nil
}
