package bench

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// A payload begins {"m":"~~<serial><send time>, with both numbers in hex at
// fixed places, so that a reader finds them without parsing JSON.
const (
	payloadSize  = 200
	payloadStart = `{"m":"` + marker
	marker       = "~~"
	serialDigits = 8
	timeDigits   = 16
	stampSize    = serialDigits + timeDigits
)

// A payloadForm is what the payloads of a run have in common: all but the stamp.
type payloadForm struct {
	end     string
	untimed bool // too small to hold the send time
}

var paddedPayload = payloadForm{end: strings.Repeat("x", payloadSize-len(payloadStart)-stampSize-2) + `"}`}

// realisticPayload has exactly size bytes, 18 at least. It is a list of records, as many as fit.
func realisticPayload(size int) payloadForm {
	const listStart, listEnd = `","items":[`, `]}`
	capacity := size - len(payloadStart) - stampSize - len(listStart) - len(listEnd)
	if capacity < 0 {
		return payloadForm{end: strings.Repeat("x", size-len(payloadStart)-serialDigits-2) + `"}`, untimed: true}
	}
	random := rand.New(rand.NewPCG(1, 1))
	words := strings.Fields("the order was packed and left our store on time but one parcel came back with a wrong address so please call")
	word := func() string { return words[random.IntN(len(words))] }
	var list []byte
	for comma := ""; ; comma = "," {
		record := fmt.Sprintf(`%s{"id":%d,"key":"%016x","price":%.2f,"paid":%t,"note":"%s %s %s %s %s"}`,
			comma, random.IntN(1e7), random.Uint64(), 500*random.Float64(), random.IntN(2) == 0, word(), word(), word(), word(), word())
		if len(list)+len(record) > capacity {
			return payloadForm{end: strings.Repeat("x", capacity-len(list)) + listStart + string(list) + listEnd}
		}
		list = append(list, record...)
	}
}

func (p payloadForm) write(serial int, sentAt time.Duration) []byte {
	payload := fmt.Appendf(make([]byte, 0, len(payloadStart)+stampSize+len(p.end)), "%s%08x", payloadStart, serial)
	if !p.untimed {
		payload = fmt.Appendf(payload, "%016x", uint64(sentAt))
	}
	return append(payload, p.end...)
}

// A stamp is the serial inside a payload, and the send time if it has one.
type stamp []byte

// findStamp returns nil if message holds no benchmark payload.
func findStamp(message []byte) stamp {
	for {
		at := bytes.IndexByte(message, marker[0])
		if at < 0 || len(message)-at < len(marker)+serialDigits {
			return nil
		}
		if message[at+1] == marker[1] {
			rest := message[at+len(marker):]
			return rest[:min(len(rest), stampSize)]
		}
		message = message[at+1:]
	}
}

func (s stamp) sentAt() (time.Duration, error) {
	var raw [timeDigits / 2]byte
	if n, _ := hex.Decode(raw[:], s[serialDigits:]); n < len(raw) {
		return 0, errors.New("a payload has no send time")
	}
	return time.Duration(binary.BigEndian.Uint64(raw[:])), nil
}
