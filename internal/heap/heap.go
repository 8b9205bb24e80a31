// Package heap gives the collector a floor. Go collects whenever the heap has
// doubled, which for a node's few megabytes would be all the time.
package heap

// FloorBytes count as live heap, but are never touched and so take no memory.
const FloorBytes = 24 << 20

var floor []byte //nolint:unused // It only has to be reachable.

// SetFloor lasts as long as the process.
func SetFloor() { floor = make([]byte, FloorBytes) }
