package feed

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
)

const (
	feedColumns = "seq, xid, inserted_at, kind, topic, private, event, id, sender, origin, payload, binary_payload"
	// Postgres prints 1e100000 in full, so small payloads can still be more than a page may carry.
	pageBytes = 16 << 20
	// undeliverable is the kind of a row that only moves the cursor.
	undeliverable = "undeliverable"
)

var payloadTooLarge = []byte(`{"error":"payload_too_large"}`)

// scanMessages reads feedColumns, and deliverable if it follows, in Postgres's binary format,
// which is several times cheaper than Scan. pgx asks for jsonb as text. It stops at pageBytes, and then reports that the page is full.
// A row with no seq ends the messages, and goes to scanEnd.
func scanMessages(rows pgx.Rows, w *cursor.Window, scanEnd func(pgx.Rows)) (messages []*bridge.Message, full bool) {
	const postgresEpochMicros, yes, no = 946_684_800_000_000, "\x01", "\x00"
	number := func(value []byte) int64 { return int64(binary.BigEndian.Uint64(value)) }
	size := 0
	for size < pageBytes && rows.Next() {
		column := rows.RawValues()
		if column[0] == nil {
			scanEnd(rows)
			break
		}
		m := &bridge.Message{
			Seq:        number(column[0]),
			Xid:        number(column[1]),
			Time:       time.UnixMicro(number(column[2]) + postgresEpochMicros),
			Kind:       string(column[3]),
			Topic:      bridge.Topic{Name: string(column[4]), Private: string(column[5]) == yes},
			Event:      string(bridge.ValidText(column[6])),
			FromClient: column[8] != nil,
			Sender:     string(column[8]),
			Window:     w,
		}
		if column[7] != nil {
			m.ID = uuid.UUID(column[7]).String()
		}
		if column[9] != nil {
			m.Origin = number(column[9])
		}
		if column[10] != nil || column[11] != nil {
			setPayload(m, bytes.Clone(column[10]), bytes.Clone(column[11]))
		}
		if len(column) > 12 && string(column[12]) == no {
			m.Kind = undeliverable
		}
		messages = append(messages, m)
		size += len(column[10])
	}
	return messages, size >= pageBytes
}

func setPayload(m *bridge.Message, text, raw []byte) {
	switch {
	case raw != nil:
		m.Payload, m.Binary = raw, true
	case text == nil || len(text) > bridge.MaxPayloadBytes+100: // The margin is for the id that send adds.
		m.Payload = payloadTooLarge
	default:
		m.Payload = bridge.ValidText(text)
	}
}
