// Package liveclient follows a live table as docs/protocol.md describes, for the benchmark and the chaos run.
// The table's key must be one column.
package liveclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/gorilla/websocket"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"pgcast/internal/columnar"
	"pgcast/internal/phoenixclient"
)

const requestTimeout = 20 * time.Second

// ErrStop may be returned by a caller's onCommit, to end [Table.Follow] without an error.
var ErrStop = errors.New("stop following")

// Table is one client's copy of the rows that a table has in a private topic.
type Table struct {
	Topic, Name, Token string
	// PageRows is the length of a page, or empty for the longest.
	PageRows string
	HTTP     *http.Client

	// Rows has each row's JSON by its key. It is the table's at the moment of each call of onCommit.
	Rows map[string]string
	// Loads counts the times that the rows were loaded.
	Loads int

	key string
	// cursor is that of the last commit, or empty if the rows must be loaded.
	cursor string
}

// Follow holds one connection to a node until it ends, and calls onCommit whenever the rows are whole.
// It loads the rows unless an earlier call has left a position to resume from.
func (t *Table) Follow(ctx context.Context, addr string, onCommit func() error) error {
	var socket *phoenixclient.Client
	var pages []page
	var starting errgroup.Group
	starting.Go(func() (err error) {
		dialer := &websocket.Dialer{HandshakeTimeout: requestTimeout}
		socket, err = phoenixclient.Dial(ctx, dialer, phoenixclient.URL(addr, phoenixclient.V2, t.Token), phoenixclient.V2, nil)
		return err
	})
	starting.Go(func() (err error) {
		if t.cursor == "" {
			pages, err = t.load(ctx, addr)
		}
		return err
	})
	err := starting.Wait()
	if socket != nil {
		defer socket.Conn.Close()
		defer context.AfterFunc(ctx, func() { _ = socket.Conn.Close() })()
	}
	if err != nil {
		return err
	} else if pages != nil {
		t.key, t.cursor = gjson.Get(pages[0].head, "key.0").Str, gjson.Get(pages[0].head, "cursor").Str
	}
	type object = map[string]any
	config := object{"private": true, "broadcast": object{"resume": object{"after": t.cursor, "commits": true}}}
	_, err = socket.Send(phoenixclient.TopicPrefix+t.Topic, "phx_join", object{"config": config})
	// As in the JavaScript client, the rows are put together while the node answers the join.
	if pages != nil {
		t.replaceRows(pages)
	}
	if err == nil {
		err = t.receive(socket, onCommit)
	}
	if errors.Is(err, ErrStop) {
		return nil
	}
	return err
}

func (t *Table) receive(socket *phoenixclient.Client, onCommit func() error) error {
	var changes []gjson.Result
	for {
		frame, err := socket.Receive()
		switch {
		case err != nil:
			return err
		case frame.Payload.Get("response.gap").Bool() || frame.Get("payload.error") != "":
			t.cursor = ""
			return errors.New("the rows must be loaded again")
		case frame.Get("status") == "error" || frame.Event == "phx_error" || frame.Event == "phx_close":
			return fmt.Errorf("the subscription has ended: %s", frame.Raw)
		case frame.Event == "broadcast":
			changes = append(changes, frame.Payload.Get("payload"))
		case frame.Event == "pgcast:commit":
			for _, change := range changes {
				delete(t.Rows, change.Get("old_record").Get(t.key).Raw)
				if record := change.Get("record"); record.IsObject() {
					t.Rows[record.Get(t.key).Raw] = record.Raw
				}
			}
			changes, t.cursor = nil, frame.Get("cursor")
			if err := onCommit(); err != nil {
				return err
			}
		}
	}
}

type page struct {
	head    string
	columns []columnar.Column
}

func (t *Table) load(ctx context.Context, addr string) (pages []page, err error) {
	for after := ""; after != "" || pages == nil; {
		text, err := t.getPage(ctx, addr, after)
		if err != nil {
			return nil, err
		}
		head, columns := columnar.Cut(text)
		pages, after = append(pages, page{head, columns}), gjson.Get(head, "next").Str
	}
	return pages, nil
}

func (t *Table) replaceRows(pages []page) {
	t.Rows = make(map[string]string, len(pages[0].columns[0].Values))
	for _, p := range pages {
		key := slices.IndexFunc(p.columns, func(c columnar.Column) bool { return gjson.Parse(c.Name).Str == t.key })
		for i, row := range columnar.Rows(p.columns) {
			t.Rows[p.columns[key].Values[i]] = string(row)
		}
	}
	t.Loads++
}

func (t *Table) getPage(ctx context.Context, addr, after string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	query := url.Values{"private": {"true"}, "table": {t.Name}, "columnar": {"true"}, "limit": {t.PageRows}, "after": {after}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/realtime/v1/rows/"+url.PathEscape(t.Topic)+"?"+query.Encode(), nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+t.Token)
	response, err := t.HTTP.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("load rows: %s: %s", response.Status, body)
	}
	return string(body), err
}
