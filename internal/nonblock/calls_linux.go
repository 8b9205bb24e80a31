//go:build !race

package nonblock

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Unlike write and read, these two calls bypass the kernel's layer for files.
func send(fd uintptr, p []byte) (int, error)    { return call(unix.SYS_SENDTO, fd, p, unix.MSG_NOSIGNAL) }
func receive(fd uintptr, p []byte) (int, error) { return call(unix.SYS_RECVFROM, fd, p, 0) }

func call(number, fd uintptr, p []byte, flags uintptr) (int, error) {
	n, _, errno := unix.RawSyscall6(number, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), flags, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
