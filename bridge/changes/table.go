package changes

import (
	"bytes"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
)

const (
	// Data over maxDataBytes keeps only the values of up to maxKeptValueBytes.
	maxDataBytes      = 1 << 20
	maxKeptValueBytes = 64
)

// table is a captured table as one role sees it.
type table struct {
	OID          uint32
	Schema, Name string
	// Layout lists the columns' names. It starts with an earlier layout unless one was renamed or dropped since.
	Layout string
	// Enabled is false for a table that has left the publication but still has its triggers.
	Enabled bool
	// Readable says that the role may select some column, Secured that policies apply to it.
	Readable, Secured bool
	Columns           []column
}

type column struct {
	Name, Type string
	Readable   bool
	// Key is for the primary key, Identity for the replica identity, and Judged for what policies use.
	Key, Identity, Judged bool
	// Virtual is for a generated column that is not stored, which is NULL in every image.
	Virtual bool
	// IndexAs is a type whose values are equal only if their text is, if the column's values are of one.
	IndexAs string
}

func (t *table) column(name string) *column {
	if i := slices.IndexFunc(t.Columns, func(c column) bool { return c.Name == name }); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}

func (t *table) judgedColumns() (names []string) {
	for _, c := range t.Columns {
		if c.Judged {
			names = append(names, c.Name)
		}
	}
	return names
}

// image is a row's values, as JSON, by column.
type image map[string]gjson.Result

// project returns an object of some columns, or false if the image lacks one.
func (i image) project(columns []string) (string, bool) {
	text := []byte{'{'}
	for _, name := range columns {
		value, has := i[name]
		if !has {
			return "", false
		}
		text = appendMember(text, name, value.Raw)
	}
	return string(closeObject(text)), true
}

func appendMember(to []byte, name, value string) []byte {
	return append(append(append(gjson.AppendJSONString(to, name), ':'), value...), ',')
}

func closeObject(text []byte) []byte { return append(bytes.TrimSuffix(text, []byte(",")), '}') }

// row is a captured change.
type row struct {
	message *bridge.Message
	// before is where a subscriber that cannot take the row goes on from.
	before cursor.Cursor
	// place is the row's number in its batch.
	place int

	// kind is INSERT, UPDATE or DELETE. Anything else means that changes were missed.
	kind     string
	oid      uint32
	old, new image
	// trimmed says that large values were left out.
	trimmed  bool
	rendered []rendering
}

type rendering struct {
	shape   *shape
	withOld bool
	data    *Data
}

func parseRow(m *bridge.Message) *row {
	r := &row{message: m}
	gjson.ParseBytes(m.Payload).ForEach(func(name, value gjson.Result) bool {
		switch name.Str {
		case "type":
			r.kind = value.Str
		case "oid":
			r.oid = uint32(value.Uint())
		case "old":
			r.old = value.Map()
		case "new":
			r.new = value.Map()
		case "trimmed":
			r.trimmed = true
		}
		return true
	})
	return r
}

func isOperation(kind string) bool { return kind == "INSERT" || kind == "UPDATE" || kind == "DELETE" }

// subject is the image that filters and policies judge the change by.
func (r *row) subject() image {
	if r.kind == "DELETE" {
		return r.old
	}
	return r.new
}

// Data is a change as some subscribers may see it. It is shared: never modify it.
type Data struct {
	// Kind is INSERT, UPDATE or DELETE.
	Kind string
	JSON []byte
}

// shape is the columns that some subscribers get.
type shape struct {
	columns []column
	// keyHidden says that the role may not read the primary key, and so gets no values.
	keyHidden bool
	head      []byte
}

func newShape(t *table, selected []string) *shape {
	s := &shape{keyHidden: slices.ContainsFunc(t.Columns, func(c column) bool { return c.Key && !c.Readable })}
	s.head = gjson.AppendJSONString([]byte(`{"schema":`), t.Schema)
	s.head = append(gjson.AppendJSONString(append(s.head, `,"table":`...), t.Name), `,"columns":[`...)
	for _, c := range t.Columns {
		if c.Readable && !s.keyHidden && (selected == nil || c.Key || slices.Contains(selected, c.Name)) {
			s.columns = append(s.columns, c)
			s.head = gjson.AppendJSONString(append(s.head, `{"name":`...), c.Name)
			s.head = append(gjson.AppendJSONString(append(s.head, `,"type":`...), c.Type), "},"...)
		}
	}
	s.head = append(bytes.TrimSuffix(s.head, []byte(",")), ']')
	return s
}

// tellsOfOld reports whether an update's old_record would show more than its record does.
func (s *shape) tellsOfOld(r *row) bool {
	if r.kind != "UPDATE" {
		return false
	}
	for i := range s.columns {
		if c := &s.columns[i]; c.Identity && (!c.Key || r.old[c.Name].Raw != r.new[c.Name].Raw) {
			return true
		}
	}
	return false
}

// render returns the change in this shape, made only once. Without withOld, an
// update's old_record has only those parts of the key that did not change.
func (s *shape) render(r *row, withOld bool) *Data {
	for _, known := range r.rendered {
		if known.shape == s && known.withOld == withOld {
			return known.data
		}
	}
	text, whole := s.encode(r, withOld, false)
	if len(text) > maxDataBytes || (r.trimmed && !whole) {
		text, _ = s.encode(r, withOld, true)
	}
	data := &Data{Kind: r.kind, JSON: text}
	r.rendered = append(r.rendered, rendering{s, withOld, data})
	return data
}

func (s *shape) encode(r *row, withOld, onlySmall bool) (text []byte, whole bool) {
	text, whole = make([]byte, 0, len(s.head)+min(len(r.message.Payload), 4096)+128), true
	text = append(append(append(text, s.head...), `,"type":"`...), r.kind...)
	if s.keyHidden {
		text = append(text, `","commit_timestamp":null,"errors":["Error 401: Unauthorized"]`...)
	} else {
		text = r.message.Time.UTC().AppendFormat(append(text, `","commit_timestamp":"`...), "2006-01-02T15:04:05.000Z")
		problems := "null"
		if onlySmall {
			problems = `["Error 413: Payload Too Large"]`
		}
		text = append(append(text, `","errors":`...), problems...)
	}

	appendRecord := func(opening string, values image, wanted func(*column) bool) {
		text = append(text, opening...)
		for i := range s.columns {
			c := &s.columns[i]
			switch value, has := values[c.Name]; {
			case !wanted(c), onlySmall && len(value.Raw) > maxKeptValueBytes:
			case !has:
				whole = false
			case c.Type == "bytea":
				text = appendMember(text, c.Name, strings.Replace(value.Raw, `"\\x`, `"`, 1))
			default:
				text = appendMember(text, c.Name, value.Raw)
			}
		}
		text = closeObject(text)
	}
	if r.kind != "DELETE" {
		appendRecord(`,"record":{`, r.new, func(*column) bool { return true })
	}
	if r.kind != "INSERT" {
		appendRecord(`,"old_record":{`, r.old, func(c *column) bool {
			return c.Identity && (withOld || (c.Key && r.old[c.Name].Raw == r.new[c.Name].Raw))
		})
	}
	return append(text, '}'), whole
}
