package bridge

import (
	"encoding/base64"
	"strconv"

	"github.com/tidwall/gjson"
)

// Meta is what a node says about a message, beside its payload. Zero values are left out of its JSON.
type Meta struct {
	ID string
	// FromClient puts Sender in the JSON even if it is empty.
	FromClient bool
	Sender     string
	Xid        int64
	// InsertedAt is in epoch milliseconds.
	InsertedAt          int64
	Replayed, Truncated bool
	Before, Cursor      string
}

// Meta returns the part of a message's meta that is the same for every client.
func (m *Message) Meta() Meta {
	return Meta{ID: m.ID, FromClient: m.FromClient, Sender: m.Sender, Xid: m.Xid, Replayed: m.Replayed, Truncated: m.Before != "", Before: m.Before}
}

// JSON returns nil if every field is zero.
func (meta Meta) JSON() []byte {
	text := make([]byte, 0, 100+len(meta.Sender)+len(meta.Cursor))
	if meta.ID != "" {
		text = gjson.AppendJSONString(append(text, `,"id":`...), meta.ID)
	}
	if meta.FromClient {
		text = gjson.AppendJSONString(append(text, `,"sender":`...), meta.Sender)
	}
	if meta.Xid != 0 {
		text = append(strconv.AppendInt(append(text, `,"xid":"`...), meta.Xid, 10), '"')
	}
	if meta.InsertedAt != 0 {
		text = strconv.AppendInt(append(text, `,"inserted_at":`...), meta.InsertedAt, 10)
	}
	if meta.Replayed {
		text = append(text, `,"replayed":true`...)
	}
	if meta.Truncated {
		text = append(text, `,"truncated":true`...)
	}
	// Cursors need no escaping.
	if meta.Before != "" {
		text = append(append(append(text, `,"before":"`...), meta.Before...), '"')
	}
	if meta.Cursor != "" {
		text = append(append(append(text, `,"cursor":"`...), meta.Cursor...), '"')
	}
	if len(text) == 0 {
		return nil
	}
	text[0] = '{'
	return append(text, '}')
}

// AppendJSONPayload appends the payload for a format that has only JSON, in which bytes are {"_binary": base64}.
func (m *Message) AppendJSONPayload(to []byte) []byte {
	if m.Binary {
		return append(base64.StdEncoding.AppendEncode(append(to, `{"_binary":"`...), m.Payload), `"}`...)
	}
	return append(to, m.Payload...)
}
