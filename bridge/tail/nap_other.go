//go:build !linux

package tail

import "time"

func nap(d time.Duration) { time.Sleep(d) }
