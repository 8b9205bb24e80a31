package socket

import "syscall"

// writeAttempt writes nothing: Windows has no write that returns at once, so every one gets a goroutine.
type writeAttempt struct{}

func (writeAttempt) write(syscall.RawConn, []byte) int { return 0 }
