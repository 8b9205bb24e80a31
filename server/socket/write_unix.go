//go:build unix

package socket

import "syscall"

// writeAttempt writes what the kernel takes at once. It keeps its callback, so that a write allocates nothing.
type writeAttempt struct {
	data     []byte
	written  int
	callback func(fd uintptr) bool
}

func (a *writeAttempt) write(raw syscall.RawConn, p []byte) int {
	if a.callback == nil {
		a.callback = func(fd uintptr) bool {
			// Unlike write, sendmsg bypasses the kernel's layer for files.
			a.written, _ = syscall.SendmsgN(int(fd), a.data, nil, nil, 0)
			return true
		}
	}
	a.data, a.written = p, 0
	_ = raw.Write(a.callback)
	a.data = nil
	return max(a.written, 0)
}
