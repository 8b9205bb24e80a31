//go:build !linux

package bridge

import "time"

func nap(d time.Duration) { time.Sleep(d) }
