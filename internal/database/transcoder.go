package database

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"
)

// headerBytes is the size of a protocol message's type and length.
const headerBytes = 5

// chooseEncoding makes a new connection carry UTF-8 for its user. Postgres fails a whole statement
// for one character that it cannot convert, so it is left to convert only the multi-byte encodings.
// A [transcoder] converts the single-byte ones, and SQL_ASCII is passed on as the bytes that it is.
func chooseEncoding(ctx context.Context, conn *pgx.Conn) error {
	wanted := conn.PgConn().ParameterStatus("server_encoding")
	if singleByteEncodings[wanted] != nil {
		// The transcoder leaves binary values alone, and pgx would use that format for these.
		for _, name := range []string{"_text", "_varchar", "_bpchar", "_name", "_json", "_jsonb"} {
			array, _ := conn.TypeMap().TypeForName(name)
			conn.TypeMap().RegisterType(&pgtype.Type{Name: name, OID: array.OID, Codec: &pgtype.TextFormatOnlyCodec{Codec: array.Codec}})
		}
	} else if wanted != "SQL_ASCII" {
		wanted = "UTF8"
	}
	if conn.PgConn().ParameterStatus("client_encoding") == wanted {
		return nil
	}
	_, err := conn.Exec(ctx, "set client_encoding = '"+wanted+"'")
	return err
}

// A transcoder sits between pgx and a connection. While the client encoding is the server's own and
// is single-byte, it converts statements, errors, notifications and every value in text format with
// a [charset]. For any other server it passes everything on unread once the connection has started.
type transcoder struct {
	reader io.Reader
	writer io.Writer

	serverEncoding, clientEncoding string
	charset                        *charset
	passThrough                    bool

	// received has yet to be converted, and converted has yet to be read by pgx.
	received, converted []byte
	// awaited is the requests that the server has yet to confirm, oldest first.
	awaited []request
	// resultFormats are those of the rows that are arriving.
	resultFormats []int16
}

// A request is a Bind, or else a Sync or Query, which the server answers with ReadyForQuery.
type request struct {
	isBind        bool
	resultFormats []int16
}

func newTranscodingFrontend(reader io.Reader, writer io.Writer) *pgproto3.Frontend {
	t := &transcoder{reader: reader, writer: writer}
	return pgproto3.NewFrontend(t, t)
}

// Read keeps a partial message across calls, since pgx goes on reading after a timeout.
func (t *transcoder) Read(p []byte) (int, error) {
	for len(t.converted) == 0 {
		kind, body, rest, complete := cutMessage(t.received)
		switch {
		case t.passThrough && len(t.received) == 0:
			return t.reader.Read(p)
		case t.passThrough:
			t.converted, t.received = t.received, nil
		case complete:
			body, err := t.fromServer(kind, body)
			if err != nil {
				return 0, err
			}
			t.converted, t.received = appendMessage(nil, kind, body), rest
		default:
			n, err := t.reader.Read(p)
			if n == 0 {
				return 0, err
			}
			t.received = append(t.received, p[:n]...)
		}
	}
	n := copy(p, t.converted)
	t.converted = t.converted[n:]
	return n, nil
}

// Write relies on pgx writing whole messages.
func (t *transcoder) Write(p []byte) (int, error) {
	if t.charset == nil {
		return t.writer.Write(p)
	}
	var out []byte
	for kind, body, rest, ok := cutMessage(p); ok; kind, body, rest, ok = cutMessage(rest) {
		body, err := t.toServer(kind, body)
		if err != nil {
			return 0, err
		}
		out = appendMessage(out, kind, body)
	}
	// pgx takes a failed write of no bytes as safe to repeat.
	if n, err := t.writer.Write(out); err != nil {
		return min(n, len(p)), err
	}
	return len(p), nil
}

func (t *transcoder) toServer(kind byte, body []byte) ([]byte, error) {
	switch kind {
	case 'S': // Sync
		t.awaited = append(t.awaited, request{})
	case 'Q': // Query
		t.awaited = append(t.awaited, request{})
		return t.charset.encode(body), nil
	case 'P': // Parse
		var parse pgproto3.Parse
		return rewrite(&parse, body, func() { parse.Query = string(t.charset.encode([]byte(parse.Query))) })
	case 'B': // Bind
		var bind pgproto3.Bind
		return rewrite(&bind, body, func() {
			convertText(bind.Parameters, bind.ParameterFormatCodes, t.charset.encode)
			t.awaited = append(t.awaited, request{true, bind.ResultFormatCodes})
		})
	}
	return body, nil
}

func (t *transcoder) fromServer(kind byte, body []byte) ([]byte, error) {
	if kind == 'S' { // ParameterStatus
		t.noteParameter(body)
	}
	if t.charset == nil {
		return body, nil
	}
	switch kind {
	case '2': // BindComplete
		if len(t.awaited) > 0 {
			t.resultFormats, t.awaited = t.awaited[0].resultFormats, t.awaited[1:]
		}
	case 'Z': // ReadyForQuery. After an error, the Binds before it were skipped.
		t.awaited = t.awaited[slices.IndexFunc(t.awaited, func(r request) bool { return !r.isBind })+1:]
		t.resultFormats = nil
	case 'D': // DataRow
		var row pgproto3.DataRow
		return rewrite(&row, body, func() { convertText(row.Values, t.resultFormats, t.charset.decode) })
	case 'A': // NotificationResponse
		var n pgproto3.NotificationResponse
		return rewrite(&n, body, func() {
			n.Channel, n.Payload = string(t.charset.decode([]byte(n.Channel))), string(t.charset.decode([]byte(n.Payload)))
		})
	case 'E', 'N': // ErrorResponse and NoticeResponse, which are all text.
		return t.charset.decode(body), nil
	}
	return body, nil
}

func (t *transcoder) noteParameter(body []byte) {
	name, value, _ := bytes.Cut(bytes.TrimRight(body, "\x00"), []byte{0})
	switch string(name) {
	case "server_encoding":
		t.serverEncoding = string(value)
		t.passThrough = singleByteEncodings[t.serverEncoding] == nil
	case "client_encoding":
		t.clientEncoding = string(value)
	default:
		return
	}
	if t.charset = nil; t.clientEncoding == t.serverEncoding {
		t.charset = newCharset(t.serverEncoding)
	}
}

// convertText converts the values that are in text format. A single format stands for all values, and none means text.
func convertText(values [][]byte, formats []int16, convert func([]byte) []byte) {
	for i, value := range values {
		if value != nil && (len(formats) == 0 || formats[min(i, len(formats)-1)] == pgproto3.TextFormat) {
			values[i] = convert(value)
		}
	}
}

// rewrite decodes a message's body, has it changed, and returns the new body.
func rewrite(message pgproto3.Message, body []byte, change func()) ([]byte, error) {
	if err := message.Decode(body); err != nil {
		return nil, err
	}
	change()
	encoded, err := message.Encode(nil)
	if err != nil {
		return nil, err
	}
	return encoded[headerBytes:], nil
}

// cutMessage takes a message from the front of data, if all of it is there.
func cutMessage(data []byte) (kind byte, body, rest []byte, complete bool) {
	if len(data) < headerBytes {
		return 0, nil, data, false
	}
	end := max(1+int(binary.BigEndian.Uint32(data[1:])), headerBytes)
	if len(data) < end {
		return 0, nil, data, false
	}
	return data[0], data[headerBytes:end], data[end:], true
}

func appendMessage(out []byte, kind byte, body []byte) []byte {
	return append(binary.BigEndian.AppendUint32(append(out, kind), uint32(len(body)+headerBytes-1)), body...)
}
