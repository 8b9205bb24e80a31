//go:build unix && (!linux || race)

package nonblock

import "syscall"

// Only Linux lets a program make its own system calls. The race detector needs the ordinary ones too, to see what they touch.
func send(fd uintptr, p []byte) (int, error)    { return syscall.Write(int(fd), p) }
func receive(fd uintptr, p []byte) (int, error) { return syscall.Read(int(fd), p) }
