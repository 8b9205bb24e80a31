package changes

import (
	"github.com/tidwall/gjson"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
)

const (
	kindInsert = "INSERT"
	kindUpdate = "UPDATE"
	kindDelete = "DELETE"
)

func isOperation(kind string) bool {
	return kind == kindInsert || kind == kindUpdate || kind == kindDelete
}

// row is a captured change, as a trigger stored it.
type row struct {
	message *bridge.Message
	// before is where a subscriber that cannot take the row goes on from.
	before cursor.Cursor
	// place is the row's number in its batch. Successors have numbers after those of the batch's own rows.
	place int

	// kind is INSERT, UPDATE or DELETE. Anything else means that the table changed in a way that was not captured.
	kind string
	// oid is the captured table, and tableoid the partition or child that has the row.
	oid, tableoid uint32
	old, new      image
	// trimmed says that the trigger left out large values.
	trimmed  bool
	rendered []rendering
}

// image is one version of a row. A column that it lacks is unknown, not NULL.
type image struct {
	// values is what subscribers are sent, by column.
	values map[string]gjson.Result
	// texts has Postgres's own text of the values that JSON does not keep exactly.
	texts map[string]gjson.Result
}

func parseRow(m *bridge.Message) *row {
	r := &row{message: m}
	gjson.ParseBytes(m.Payload).ForEach(func(name, value gjson.Result) bool {
		if value.Type == gjson.Null {
			return true
		}
		switch name.Str {
		case "type":
			r.kind = value.Str
		case "oid":
			r.oid = uint32(value.Uint())
		case "tableoid":
			r.tableoid = uint32(value.Uint())
		case "old":
			r.old.values = value.Map()
		case "new":
			r.new.values = value.Map()
		case "old_text":
			r.old.texts = value.Map()
		case "new_text":
			r.new.texts = value.Map()
		case "trimmed":
			r.trimmed = value.Bool()
		}
		return true
	})
	if r.tableoid == 0 {
		r.tableoid = r.oid
	}
	return r
}

// version chooses one of a row's images.
type version int

const (
	oldVersion version = iota
	newVersion
)

var versions = [...]version{oldVersion, newVersion}

func (r *row) image(v version) *image {
	if v == oldVersion {
		return &r.old
	}
	return &r.new
}

func (r *row) has(v version) bool {
	return r.kind == kindUpdate || (r.kind == kindInsert) == (v == newVersion)
}

// exact returns a value that is JSON null for NULL, and otherwise has the text that Postgres reads the column's value from.
func (i *image) exact(name string, isJSON bool) (value gjson.Result, known bool) {
	if text := i.texts[name]; text.Type == gjson.String {
		return text, true
	}
	value, known = i.values[name]
	if isJSON && value.Type != gjson.Null {
		value = gjson.Result{Type: gjson.String, Str: value.Raw, Raw: string(gjson.AppendJSONString(nil, value.Raw))}
	}
	return value, known
}

// primaryKey returns a text that differs for different keys. It is empty if the table has no primary key.
func (i *image) primaryKey(t *table) (key string) {
	for _, c := range t.Columns {
		if c.Key {
			key += i.values[c.Name].Raw + ","
		}
	}
	return key
}

// mentions reports whether some column has a text as its value.
func (i *image) mentions(text string) bool {
	for _, value := range i.values {
		if text != "" && value.String() == text {
			return true
		}
	}
	return false
}
