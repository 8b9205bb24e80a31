package changes

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// maxDataBytes bounds a change as it is sent. A larger one loses its largest values until it fits.
const maxDataBytes = 1 << 20

// Data is a change as some subscribers may see it. It is shared: never modify it.
type Data struct {
	// Kind is INSERT, UPDATE or DELETE.
	Kind string
	JSON []byte
}

// form is how much of a change a subscriber may be told.
type form uint8

const (
	// withOldValues has the replica identity in old_record.
	withOldValues form = iota
	// withOldKey has only the key there, since the subscriber may not have been able to read the old values.
	withOldKey
	// withoutOld is for an update of a row that the subscriber could not read. It has the parts of the key that did not change.
	withoutOld
	// asRemoval turns an update into a DELETE, for a subscriber who could read the old row and cannot read the new.
	asRemoval
	// asRemovalFromFilter does so for an update of a row that is gone by now, if it took the row out of the subscriber's filter.
	// The change that then removed the row does not match that filter.
	asRemovalFromFilter
)

// kind returns the kind of change that a subscriber is told of.
func (d delivery) kind() string {
	if d.form == asRemoval || d.form == asRemovalFromFilter {
		return kindDelete
	}
	return d.row.kind
}

// shape is the columns that some subscribers get.
type shape struct {
	columns []column
	// keyHidden says that the role may not read the primary key, and so gets no values.
	keyHidden bool
	// identityIsKey says that the replica identity has to stand in for a primary key.
	identityIsKey bool
	// head is the JSON that every change starts with.
	head []byte
}

type rendering struct {
	shape    *shape
	delivery delivery
	data     *Data
}

func newShape(t *table, selected []string) *shape {
	s := &shape{
		keyHidden:     slices.ContainsFunc(t.Columns, func(c column) bool { return c.Key && !c.Readable }),
		identityIsKey: !t.Policies.mayHaveWidened() && !slices.ContainsFunc(t.Columns, func(c column) bool { return c.Key }),
	}
	s.head = gjson.AppendJSONString([]byte(`{"schema":`), t.Schema)
	s.head = append(gjson.AppendJSONString(append(s.head, `,"table":`...), t.Name), `,"columns":[`...)
	for _, c := range t.Columns {
		if c.Readable && !s.keyHidden && (selected == nil || c.Key || slices.Contains(selected, c.Name)) {
			s.columns = append(s.columns, c)
			s.head = gjson.AppendJSONString(append(s.head, `{"name":`...), c.Name)
			s.head = append(gjson.AppendJSONString(append(s.head, `,"type":`...), c.Type), "},"...)
		}
	}
	s.head = closeList(s.head, ']')
	return s
}

// render returns a delivery in this shape. Each is made only once.
func (s *shape) render(d delivery) *Data {
	for _, known := range d.row.rendered {
		if known.shape == s && known.delivery == d {
			return known.data
		}
	}
	data := &Data{Kind: d.kind(), JSON: s.encode(d)}
	d.row.rendered = append(d.row.rendered, rendering{s, d, data})
	return data
}

// field is a value in record or old_record. Its JSON is empty if it is left out.
type field struct {
	column  *column
	version version
	json    string
}

func (f *field) size() int { return len(f.column.Name) + len(f.json) + len(`"":,`) }

// appendFields appends the values of a delivery, those of old_record first.
func (s *shape) appendFields(fields []field, d delivery) []field {
	images := [...]*image{oldVersion: &d.row.old, newVersion: &d.values.new}
	for _, v := range versions {
		if !d.row.has(v) || (v == newVersion && d.kind() == kindDelete) {
			continue
		}
		for i := range s.columns {
			c := &s.columns[i]
			if v == oldVersion && !s.inOldRecord(c, d.row, d.form) {
				continue
			}
			value := images[v].values[c.Name].Raw
			if c.Type == "bytea" {
				value = strings.Replace(value, `"\\x`, `"`, 1)
			}
			fields = append(fields, field{c, v, value})
		}
	}
	return fields
}

func (s *shape) inOldRecord(c *column, r *row, f form) bool {
	switch f {
	case withOldValues:
		return c.Identity
	case withoutOld:
		return c.Identity && c.Key && r.old.values[c.Name].Raw == r.new.values[c.Name].Raw
	default:
		return c.Key || (c.Identity && s.identityIsKey)
	}
}

// fitFields leaves out the largest values, but for the key's, until all take up to limit bytes. It returns their size.
func fitFields(fields []field, limit int) (size int, trimmed bool) {
	for i := range fields {
		size += fields[i].size()
	}
	if size <= limit {
		return size, false
	}
	var largestFirst []*field
	for i := range fields {
		if !fields[i].column.Key {
			largestFirst = append(largestFirst, &fields[i])
		}
	}
	// Of two that are as large, the one in old_record goes first.
	slices.SortStableFunc(largestFirst, func(a, b *field) int { return cmp.Compare(len(b.json), len(a.json)) })
	for _, f := range largestFirst {
		if size <= limit {
			break
		}
		size, f.json = size-f.size(), ""
	}
	return size, true
}

func (s *shape) encode(d delivery) []byte {
	// envelopeBytes covers the type, the timestamp, the errors and the punctuation.
	const envelopeBytes = 160
	fields := s.appendFields(make([]field, 0, 16), d)
	size, trimmed := fitFields(fields, maxDataBytes-len(s.head)-envelopeBytes)
	if d.row.trimmed || d.values.trimmed {
		trimmed = trimmed || slices.ContainsFunc(fields, func(f field) bool { return f.json == "" })
	}

	kind := d.kind()
	text := append(make([]byte, 0, len(s.head)+size+envelopeBytes), s.head...)
	text = append(append(text, `,"type":"`...), kind...)
	if s.keyHidden {
		text = append(text, `","commit_timestamp":null,"errors":["Error 401: Unauthorized"]`...)
	} else {
		text = d.row.message.Time.UTC().AppendFormat(append(text, `","commit_timestamp":"`...), "2006-01-02T15:04:05.000Z")
		problems := "null"
		if trimmed {
			problems = `["Error 413: Payload Too Large"]`
		}
		text = append(append(text, `","errors":`...), problems...)
	}
	if kind != kindDelete {
		text = appendRecord(append(text, `,"record":{`...), fields, newVersion)
	}
	if kind != kindInsert {
		text = appendRecord(append(text, `,"old_record":{`...), fields, oldVersion)
	}
	return append(text, '}')
}

func appendRecord(text []byte, fields []field, v version) []byte {
	for _, f := range fields {
		if f.version == v && f.json != "" {
			text = appendMember(text, f.column.Name, f.json)
		}
	}
	return closeList(text, '}')
}

func appendMember(to []byte, name, value string) []byte {
	return append(append(append(gjson.AppendJSONString(to, name), ':'), value...), ',')
}

// closeList ends a list whose items were each followed by a comma.
func closeList(text []byte, closing byte) []byte {
	return append(bytes.TrimSuffix(text, []byte(",")), closing)
}
