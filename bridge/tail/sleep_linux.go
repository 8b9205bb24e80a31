package tail

import (
	"runtime"
	"syscall"
	"time"
)

// sleepBriefly sleeps for less than a millisecond, which Go's timers round up to one on Linux.
func sleepBriefly(d time.Duration) {
	runtime.Gosched() // The socket writers that were just woken wait for this processor.
	length := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&length, nil) // A signal only ends it early.
}
