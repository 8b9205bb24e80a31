package cluster

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"

	"pgcast/internal/metrics"
	"pgcast/internal/wait"
)

const (
	maxQueuedBytes = 64 << 20
	// A batch or a packet ends with the record that takes it past its size.
	batchBytes  = 2 << 20
	packetBytes = 128 << 10
)

// outbox queues records and numbers them into packets. No other lock is taken under its own.
type outbox struct {
	shared atomic.Bool
	// sentAlone is set once a broadcast has stayed on this node for lack of others.
	sentAlone atomic.Bool
	filled    wait.Wakeup
	metrics   *metrics.Node
	// dropped counts the records whose loss has not been logged yet.
	dropped atomic.Int64

	mu      sync.Mutex
	records []record
	bytes   int
	last    header
	// lastByTopic has the serial of the last broadcast, sent or dropped, in each bucket of topics.
	lastByTopic [topicBuckets]uint64
}

// wantsBroadcast reports whether there are other nodes, and sets sentAlone if not. It looks again after
// setting that, so that a concurrent setShared either sees the flag or makes the answer true.
func (o *outbox) wantsBroadcast() bool {
	if o.shared.Load() {
		return true
	}
	if !o.sentAlone.Load() {
		o.sentAlone.Store(true)
	}
	return o.shared.Load()
}

// setShared records whether there are other nodes. When some appear, it leaves a gap for what
// was not sent meanwhile, because a node that was thought gone may only have been cut off.
func (o *outbox) setShared(shared bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.shared.Swap(shared) || !shared {
		return
	}
	o.last.lastPresence = o.makeGap()
	if o.sentAlone.Swap(false) {
		o.last.lastBroadcast = o.last.serial
		for bucket := range o.lastByTopic {
			o.lastByTopic[bucket] = o.last.serial
		}
	}
}

// makeGap skips a serial, so that every node notices a gap and can ask for a repair.
func (o *outbox) makeGap() uint64 {
	o.last.serial++
	o.last.lastForAll = o.last.serial
	return o.last.serial
}

func (o *outbox) add(r record) {
	o.mu.Lock()
	defer o.mu.Unlock()
	// Control records may exceed the limit a little, since receivers need the heartbeats to notice what was dropped.
	if o.bytes > maxQueuedBytes && (r.hasTopic() || o.bytes > maxQueuedBytes+batchBytes*8) {
		o.metrics.BusQueueFull.Add(o.drop(r))
		return
	}
	o.records = append(o.records, r)
	o.bytes += r.size()
	o.filled.Notify()
}

// drop returns how many of the records were broadcasts or presence.
func (o *outbox) drop(records ...record) (lost float64) {
	o.makeGap()
	for _, r := range records {
		o.note(&r)
		if r.hasTopic() {
			o.dropped.Add(1)
			lost++
		}
	}
	return lost
}

// note remembers that a record was sent or dropped under the latest serial.
func (o *outbox) note(r *record) {
	switch serial := o.last.serial; r.kind {
	case kindBroadcast:
		o.last.lastBroadcast, o.lastByTopic[bucketOf(r.to.topic)] = serial, serial
	case kindPresence:
		o.last.lastPresence = serial
	}
}

// giveUp drops a batch that could not be sent, and the queue.
func (o *outbox) giveUp(batch []draft) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, d := range batch {
		o.metrics.BusSendFailed.Add(o.drop(d.records...))
	}
	o.metrics.BusSendFailed.Add(o.drop(o.records...))
	o.records, o.bytes = nil, 0
}

func (o *outbox) hasCapacity() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.bytes < maxQueuedBytes/4
}

// topicsAfter returns the topics of the broadcasts that followed a serial.
func (o *outbox) topicsAfter(serial uint64) (topics topicSet) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for bucket := range uint32(topicBuckets) {
		if o.lastByTopic[bucket] > serial {
			topics.add(bucket)
		}
	}
	return topics
}

// draft is a packet that is numbered, but not yet encoded.
type draft struct {
	header  header
	to      address
	records []record
}

// take returns the next batch. Only consecutive records share a packet, which keeps the order across topics.
func (o *outbox) take(routed bool) (batch []draft) {
	o.mu.Lock()
	defer o.mu.Unlock()
	n := 0
	for limit := o.bytes - batchBytes; n < len(o.records) && o.bytes > limit; n++ {
		o.bytes -= o.records[n].size()
	}
	records := latestSyncs(slices.Clone(o.records[:n]))
	o.records = slices.Delete(o.records, 0, n)

	for len(records) > 0 {
		d := draft{}
		if routed {
			d.to = records[0].to
		}
		o.last.serial++
		o.last.forAll = d.to == address{}
		if d.header = o.last; o.last.forAll {
			o.last.lastForAll = o.last.serial
		}
		n := 0
		for bytes := 0; n < len(records) && bytes < packetBytes && (!routed || records[n].to == d.to); n++ {
			o.note(&records[n])
			bytes += records[n].size()
		}
		d.records, records = records[:n], records[n:]
		batch = append(batch, d)
	}
	return batch
}

// latestSyncs leaves out the syncs, and answers to them, that a later one makes needless.
func latestSyncs(records []record) []record {
	seen := map[uuid.UUID]bool{}
	kept := len(records)
	for _, r := range slices.Backward(records) {
		if r.kind == kindSync || r.kind == kindSynced {
			if seen[r.to.node] {
				continue
			}
			seen[r.to.node] = true
		}
		kept--
		records[kept] = r
	}
	return records[kept:]
}
