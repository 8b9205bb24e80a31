//go:build unix && !linux

package socket

import "syscall"

// writeOnce returns how much was written, or -1.
func writeOnce(fd uintptr, p []byte) int {
	n, _ := syscall.Write(int(fd), p)
	return n
}
