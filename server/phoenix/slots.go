package phoenix

import (
	"strconv"
	"strings"

	"pgcast/server/session"
)

// Frames are shared between clients, so they carry no join's ref, and two joins of a socket
// can be told apart only by their topics. The topic "pgcast:N:NAME" is therefore another name
// for "realtime:NAME". Clients that use the same number N, the slot, share their frames.
const (
	topicPrefix = "realtime:"
	slotPrefix  = "pgcast:"
	slots       = 32
	// A larger payload is not kept encoded for each slot, or one client could multiply the memory that it takes.
	maxSlotSharedBytes = 64 << 10
)

var errSlot = session.Invalid("A socket may have %d subscriptions to one topic, and all but the first must resume, with vsn 2.0.0", slots)

func prefixOf(slot int) string {
	if slot == 0 {
		return topicPrefix
	}
	return slotPrefix + strconv.Itoa(slot) + ":"
}

// parseTopic splits a topic on the wire into its name and its slot.
func parseTopic(topic string) (name string, slot int, isRealtime bool) {
	if name, isRealtime = strings.CutPrefix(topic, topicPrefix); isRealtime {
		return name, 0, true
	}
	number, _, _ := strings.Cut(strings.TrimPrefix(topic, slotPrefix), ":")
	slot, _ = strconv.Atoi(number)
	name, isRealtime = strings.CutPrefix(topic, prefixOf(max(slot, 0)))
	return name, slot, isRealtime
}
