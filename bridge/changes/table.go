package changes

import "slices"

// view names a table, quoted and qualified, and a role that looks at it.
type view struct{ name, role string }

// table is a captured table as one role sees it. realtime._describe_captured fills it in.
type table struct {
	OID          uint32
	Schema, Name string
	// Source is the table whose triggers capture the rows.
	Source uint32
	// Partitions is nil unless the table is a partition of Source. Then it lists the table and those under it.
	Partitions []uint32
	definition
	// Horizon is the oldest transaction that was running when the table was described.
	Horizon uint64
	// Enabled is false for a table that has left the publication but still has its triggers.
	Enabled bool
	// Readable says that the role may select some column.
	Readable bool
	// Policies is nil if the role gets every row.
	Policies *policies
	Columns  []column
}

// definition tells whether a table has been altered for a role.
type definition struct {
	// Layout lists the columns' names. It starts with an earlier layout unless one was renamed or dropped since.
	Layout string
	// Access changes with the grants and policies that apply to the role.
	Access string
}

// policies describes the SELECT policies that apply to a role.
type policies struct {
	// Columns are those that the policies use, which may include tableoid.
	Columns []string
	// Lookups is what else they read: "none", facts about the "principal", or facts about the "row".
	Lookups string
	// HasParents says that Columns include a foreign key, and NamesRow that they include a unique one.
	// Both are known only if there are lookups.
	HasParents, NamesRow bool
	// Digests let a check see that the policies are still these.
	Digests []string
	// areNew says that the rows may be from before these policies, or before the table's grants.
	areNew bool
}

const noLookups = "none"

// mayHaveWidened reports whether the verdict on a row may have been another when the row was written.
func (p *policies) mayHaveWidened() bool { return p != nil && (p.Lookups != noLookups || p.areNew) }

type column struct {
	Name, Type string
	Readable   bool
	// Key is for the primary key, and Identity for the replica identity.
	Key, Identity bool
	// Virtual is for a generated column that is not stored, whose value triggers do not see.
	Virtual bool
	// JSON is for json, jsonb and their domains.
	JSON bool
	// IndexAs is a type whose values are equal only if their text is, if the column's values are of one.
	IndexAs string
}

func (t *table) column(name string) *column {
	if i := slices.IndexFunc(t.Columns, func(c column) bool { return c.Name == name }); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}

// unreadable returns the first of some columns that the table lacks or the role may not select.
func (t *table) unreadable(names []string) (name string, found bool) {
	for _, name := range names {
		if c := t.column(name); c == nil || !c.Readable {
			return name, true
		}
	}
	return "", false
}

// holds reports whether a row of the source table is in this one.
func (t *table) holds(r *row) bool {
	return t.Partitions == nil || slices.Contains(t.Partitions, r.tableoid)
}
