package session

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"pgcast/bridge"
	"pgcast/bridge/authz"
)

// envelopeAllowance is the bytes allowed in an envelope for what is not the user's: "type", and the names of its fields.
const envelopeAllowance = 100

// The database's message goes only to the log, because it may quote other rows.
var errAgainstRule = Invalid("A constraint or trigger on realtime.messages refused the message")

var errUnstorable = Invalid(`The message cannot be stored: Postgres takes no \u0000, no half of a surrogate pair `+
	`and no number out of its range, and an exponent may be at most %d`, maxStoredExponent)

// Broadcast is a message from a client.
type Broadcast struct {
	Event string
	// Payload must have passed [CheckJSON] unless Binary is set.
	Payload []byte
	Binary  bool
	// ID and Envelope are as in [bridge.Message].
	ID       string
	Envelope []byte
	// PersistSeconds, if not 0, asks to have the message stored for replay that long.
	PersistSeconds int

	// wrapperBytes of the payload are not the client's, and count toward no limit.
	wrapperBytes int
	stored       *storedForm
}

// WrapAsObject makes the payload {"_json": payload}.
func (b *Broadcast) WrapAsObject() {
	const opening, closing = `{"_json":`, `}`
	b.Payload = slices.Concat([]byte(opening), b.Payload, []byte(closing))
	b.wrapperBytes = len(opening) + len(closing)
}

// Check refuses a broadcast that is past a limit.
func (b *Broadcast) Check() error {
	switch {
	case b.exceeds(bridge.MaxPayloadBytes):
		return ErrPayloadSize
	case b.PersistSeconds < 0 || b.PersistSeconds > MaxPersistSeconds:
		return ErrPersistTTL
	}
	return errors.Join(checkName("event", b.Event), checkName("id", b.ID))
}

func (b *Broadcast) exceeds(limit int) bool {
	return len(b.Payload)-b.wrapperBytes > limit || len(b.Envelope) > limit+len(b.Event)+envelopeAllowance
}

// fits refuses a broadcast that is over its channel's limit.
func (b *Broadcast) fits(channel authz.Channel) error {
	limit := channel.MaxPayloadBytes
	// Postgres prints JSON with added spaces, so the stored form may be up to twice the limit. Spaces alone never exceed that.
	if b.exceeds(limit) || channel.Store && b.asStored().size > min(2*limit, bridge.MaxPayloadBytes) {
		// The code is the one that Supabase's clients get in an acknowledgement.
		text := fmt.Sprintf("Payload size exceeds the channel's limit of %d bytes", limit)
		return &Refusal{"payload_size_exceeded", text, http.StatusUnprocessableEntity}
	}
	return nil
}

// storedForm is a broadcast as the table would have it.
type storedForm struct {
	// payload is the whole envelope where that has fields of the user's, so that none is lost.
	payload []byte
	// size bounds the payload as subscribers get it back.
	size, maxExponent int
}

// asStored scans the payload only the first time.
func (b *Broadcast) asStored() *storedForm {
	if b.stored != nil {
		return b.stored
	}
	form := &storedForm{payload: b.Payload, size: len(b.Payload)}
	if b.Envelope != nil && bridge.IsFlat(b.Envelope, b.Event) {
		form.payload = b.Envelope
	}
	if !b.Binary {
		_, form.maxExponent, form.size = measureJSON(form.payload)
	}
	if b.wrapperBytes > 0 {
		form.size -= b.wrapperBytes + len(" ") // Postgres puts a space after its colon.
	}
	b.stored = form
	return form
}
