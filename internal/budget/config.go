package budget

import (
	"cmp"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"pgcast/internal/heap"
)

const (
	mebibyte = 1 << 20
	// Clients may hold this share of the node's memory, and the collector keeps the process within
	// the next. The rest is for the program's code and the kernel's socket buffers.
	clientsPercent, processPercent = 33, 58

	// A socket's budget grows with the memory. It starts with enough for a full queue and a message of the largest size.
	minSocketBytes, socketsInMemory = 32 * mebibyte, 256
	minMemoryMB                     = 64
)

// Config sizes the budgets.
type Config struct {
	MemoryMB       int64 `name:"memory-mb" help:"MiB of memory that the node has. By default its container's limit, or else the machine's memory."`
	SocketMemoryMB int64 `name:"socket-memory-mb" help:"MiB that one socket may make the node hold. By default 32, or a 256th of the node's memory if that is more."`
}

// ForProcess returns the budget of this process's node, and tells the collector how much memory there is unless GOMEMLIMIT does.
func ForProcess(config Config) (*Node, error) {
	if (config.MemoryMB != 0 && config.MemoryMB < minMemoryMB) || config.SocketMemoryMB < 0 || max(config.MemoryMB, config.SocketMemoryMB) > 1<<30 {
		return nil, fmt.Errorf("PGCAST_MEMORY_MB must be a number of MiB from %d, and PGCAST_SOCKET_MEMORY_MB from 1", minMemoryMB)
	}
	memory := config.MemoryMB * mebibyte
	if memory == 0 {
		found, err := memlimit.ApplyFallback(memlimit.FromCgroup, memlimit.FromSystem)()
		if err != nil {
			return nil, fmt.Errorf("set PGCAST_MEMORY_MB, since the size of the memory is unknown: %w", err)
		}
		memory = int64(found)
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memory / 100 * processPercent)
	}
	socketBytes := cmp.Or(config.SocketMemoryMB*mebibyte, max(minSocketBytes, memory/socketsInMemory))
	return New(memory/100*clientsPercent, socketBytes, heap.Live), nil
}
