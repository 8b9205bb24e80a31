package socket

import (
	"syscall"
	"unsafe"
)

// writeOnce returns how much was written, or -1. The call cannot block, so Go's scheduler
// is not told of it: on a busy machine it would hand the processor to another thread.
func writeOnce(fd uintptr, p []byte) int {
	n, _, _ := syscall.RawSyscall(syscall.SYS_WRITE, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
	return int(n)
}
