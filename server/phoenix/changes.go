package phoenix

import (
	"bytes"
	"cmp"
	"errors"
	"hash/crc32"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"pgcast/bridge/changes"
	"pgcast/server/session"
)

// maxEntriesBytes bounds what a join keeps, and a reply repeats, of its postgres_changes entries.
const maxEntriesBytes = 256 << 10

// An entry, and each column that it selects, holds about this much memory beside its text.
const entryBytes, columnBytes = 200, 32

// rowChanges is a channel's postgres_changes.
type rowChanges struct {
	*channel
	// ids has the id of each entry. It is nil for a join of the first protocol, whose topic was its one entry.
	ids []string
	// echo is the entries for the join's reply, until that is sent.
	echo string
	// opening is how each frame begins.
	opening []byte
}

// askForChanges reads a join's postgres_changes entries. It returns nil if there are none.
func (ch *channel) askForChanges(payload gjson.Result, name string) (*session.ChangesRequest, error) {
	config := payload.Get("config")
	if !config.Exists() {
		parts := append(strings.SplitN(name, ":", 3), "", "")
		binding := changes.Binding{Schema: parts[0], Table: cmp.Or(parts[1], "*"), Filter: parts[2]}
		return &session.ChangesRequest{Bindings: []changes.Binding{binding}, Client: &rowChanges{channel: ch}, IfAny: true}, nil
	}
	entries := config.Get("postgres_changes")
	if !entries.IsArray() || !entries.Get("0").Exists() {
		return nil, nil
	}
	if len(entries.Raw) > maxEntriesBytes {
		return nil, session.Invalid("postgres_changes is over %d bytes", maxEntriesBytes)
	}

	client := &rowChanges{channel: ch}
	request := &session.ChangesRequest{Client: client, Required: flag(config.Get("postgres_changes_options.wait"))}
	if request.Required {
		request.Timeout = time.Duration(min(config.Get("postgres_changes_options.timeout").Int(), math.MaxInt32)) * time.Millisecond
	}
	var echo []string
	// The clone keeps the join from holding its frame.
	for _, entry := range gjson.Parse(strings.Clone(entries.Raw)).Array() {
		if !entry.IsObject() {
			return nil, session.Invalid("Each postgres_changes entry must be an object")
		}
		request.Bytes += entryBytes + columnBytes*int(entry.Get("select.#").Int())
		id := entryID(entry)
		client.ids, echo = append(client.ids, id), append(echo, withID(entry, id))
		request.Bindings = append(request.Bindings, bindingOf(entry))
	}
	request.Bytes += len(entries.Raw)
	ch.changes, client.echo = client, strings.Join(echo, ",")
	client.opening = ch.conn.version.begin(noRef, noRef, ch.topic, "postgres_changes", 0)
	return request, nil
}

func bindingOf(entry gjson.Result) changes.Binding {
	binding := changes.Binding{
		Event: entry.Get("event").Str, Filter: entry.Get("filter").String(),
		Schema: cmp.Or(entry.Get("schema").String(), "public"), Table: cmp.Or(entry.Get("table").String(), "*"),
	}
	for _, column := range entry.Get("select").Array() {
		binding.Select = append(binding.Select, column.String())
	}
	return binding
}

// entryID is the same in every join, since clients keep ids across a rejoin. It is a positive int32.
func entryID(entry gjson.Result) string {
	return strconv.Itoa(int(max(crc32.ChecksumIEEE([]byte(entry.Raw))>>1, 1)))
}

// withID keeps every other field as it came: clients compare them, and Kotlin's rejects new ones.
func withID(entry gjson.Result, id string) string {
	text := []byte{'{'}
	entry.ForEach(func(name, value gjson.Result) bool {
		if name.Str != "id" {
			text = appendAll(text, name.Raw, ":", value.Raw, ",")
		}
		return true
	})
	return string(appendAll(text, `"id":`, id, "}"))
}

// takeEcho returns the inside of the reply's postgres_changes.
func (c *rowChanges) takeEcho() (echo string) {
	if c != nil {
		echo, c.echo = c.echo, ""
	}
	return echo
}

// Frames makes one frame for all the entries that see the same data.
func (c *rowChanges) Frames(changed []changes.Change) (frames []byte) {
	v := c.conn.version
	if c.ids == nil {
		return v.frame(noRef, noRef, c.topic, changed[0].Kind, string(changed[0].JSON))
	}
	for i, change := range changed {
		same := func(other changes.Change) bool { return other.Data == change.Data }
		if slices.ContainsFunc(changed[:i], same) {
			continue
		}
		f := append(append(make([]byte, 0, len(c.opening)+len(change.JSON)+32), c.opening...), `{"ids":[`...)
		for _, other := range changed[i:] {
			if same(other) {
				f = appendAll(f, c.ids[other.Binding], ",")
			}
		}
		f = append(append(bytes.TrimSuffix(f, []byte(",")), `],"data":`...), change.JSON...)
		if frame := v.end(append(f, '}')); frames == nil {
			frames = frame
		} else {
			frames = append(frames, frame...)
		}
	}
	return frames
}

// Checked sends the system message that says whether changes will come. The channel stays open either way.
func (c *rowChanges) Checked(refusal *changes.BindingError) {
	switch {
	case c.ids == nil:
	case refusal == nil:
		c.system("postgres_changes", "ok", "Subscribed to PostgreSQL")
	default:
		c.system("postgres_changes", "error", changesRefused(refusal))
	}
}

func changesRefused(refusal *changes.BindingError) string {
	if refusal.InFilter {
		return "Error parsing `filter` params: " + refusal.Text
	}
	return "Unable to subscribe to changes with given parameters. " + refusal.Text
}

// joinError turns a refused binding into the error that fails a join which asked to wait for its changes.
func joinError(err error) error {
	if refusal, ok := errors.AsType[*changes.BindingError](err); ok {
		return &session.Refusal{Code: "RealtimeDisabledForConfiguration", Text: changesRefused(refusal), Status: http.StatusUnprocessableEntity}
	}
	return err
}
