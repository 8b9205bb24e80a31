package bridge

import (
	"bytes"
	"encoding/binary"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"pgcast/bridge/cursor"
)

const (
	feedColumns = "seq, xid, inserted_at, kind, topic, private, event, id, sender, origin, payload, binary_payload"
	// Postgres prints 1e100000 in full, so small payloads can still be more than a page may carry.
	pageBytes = 16 << 20
	// undeliverable is the signal of a row that only moves the cursor.
	undeliverable = "undeliverable"
)

var payloadTooLarge = []byte(`{"error":"payload_too_large"}`)

// scanMessages reads feedColumns, and deliverable if it follows, in Postgres's binary format,
// which is several times cheaper than Scan. pgx asks for jsonb as text. It stops, full, at pageBytes.
func scanMessages(rows pgx.Rows, w *cursor.Window) (messages []*Message, full bool) {
	const postgresEpochMicros, yes, no = 946_684_800_000_000, "\x01", "\x00"
	number := func(value []byte) int64 { return int64(binary.BigEndian.Uint64(value)) }
	size := 0
	for size < pageBytes && rows.Next() {
		column := rows.RawValues()
		m := &Message{
			seq:        number(column[0]),
			xid:        number(column[1]),
			Time:       time.UnixMicro(number(column[2]) + postgresEpochMicros),
			signal:     string(column[3]),
			Topic:      Topic{Name: string(column[4]), Private: string(column[5]) == yes},
			Event:      string(validText(column[6])),
			FromClient: column[8] != nil,
			Sender:     string(column[8]),
			window:     w,
		}
		if column[7] != nil {
			m.ID = uuid.UUID(column[7]).String()
		}
		if column[9] != nil {
			m.Origin = number(column[9])
		}
		if column[10] != nil || column[11] != nil {
			m.setPayload(bytes.Clone(column[10]), bytes.Clone(column[11]))
		}
		if len(column) > 12 && string(column[12]) == no {
			m.signal = undeliverable
		}
		messages = append(messages, m)
		size += len(column[10])
	}
	return messages, size >= pageBytes
}

func (m *Message) setPayload(text, raw []byte) {
	switch {
	case raw != nil:
		m.Payload, m.Binary = raw, true
	case text == nil || len(text) > MaxPayloadBytes+100: // The margin is for the id that send adds.
		m.Payload = payloadTooLarge
	default:
		m.Payload = validText(text)
	}
}

// validText mends what a SQL_ASCII database lets through: browsers close a socket that carries it.
func validText(text []byte) []byte {
	if utf8.Valid(text) {
		return text
	}
	return bytes.ToValidUTF8(text, []byte("\uFFFD"))
}
