// Package heap paces the collector, and measures what the process holds.
//
// Go collects whenever the heap has doubled. For a node's first few megabytes that would be all the
// time, and a large heap is mostly idle sockets, whose memory it would double for little gain.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// Between two collections the heap grows by minGrowthPercent, or by minGrowthBytes if that is more.
	minGrowthBytes, minGrowthPercent = 24 << 20, 80
	// Go paces a heap that is smaller than this as if it had this size.
	smallHeapBytes = 4 << 20
)

// Pace lasts as long as the process. It does nothing if GOGC is set.
func Pace() {
	if os.Getenv("GOGC") != "" {
		return
	}
	debug.SetGCPercent(int(max(minGrowthPercent, 100*minGrowthBytes/max(Live(), smallHeapBytes))))
	// The next collection frees this object, and so sets the pace again.
	runtime.AddCleanup(new(*int), func(struct{}) { Pace() }, struct{}{})
}

// Live returns the bytes of the goroutines' stacks, and of what the last collection found in use.
func Live() int64 {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}
