// Package heap gives the collector a floor, and measures what the process holds. Go collects
// whenever the heap has doubled, which for a node's few megabytes would be all the time.
package heap

import "runtime/metrics"

// FloorBytes count as live heap, but are never touched and so take no memory.
const FloorBytes = 24 << 20

var floor []byte //nolint:unused // It only has to be reachable.

// SetFloor lasts as long as the process.
func SetFloor() { floor = make([]byte, FloorBytes) }

// Live returns the bytes of the goroutines' stacks, and of what the last collection found in use above the floor.
func Live() int64 {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64()+samples[1].Value.Uint64()) - FloorBytes
}
