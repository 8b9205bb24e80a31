//go:build !linux

package tail

import "time"

func sleepBriefly(d time.Duration) { time.Sleep(d) }
