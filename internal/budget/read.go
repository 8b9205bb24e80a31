package budget

import (
	"errors"
	"io"
	"runtime"
	"sync"
)

const (
	chunkBytes = 16 << 10
	// Other goroutines get to run after this many chunks, or many readers of large messages would keep them waiting.
	chunksPerYield = 8
	// copiesInUse is about how many copies of a message exist while it is decoded and passed on.
	copiesInUse = 3
)

var chunks = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

// Read returns all of a message from a client, counting it as it arrives. The caller limits its size, and
// must release counted bytes once it has handled the message, even after an error. A message is never refused
// for the account's own budget, since the client could not be told which it was; [ErrNodeFull] means eviction.
func (a *Account) Read(r io.Reader) (message []byte, counted int, err error) {
	filled, size := make([]*[chunkBytes]byte, 0, 4), 0
	defer func() {
		for _, chunk := range filled {
			chunks.Put(chunk)
		}
	}()
	for err == nil {
		if size == len(filled)*chunkBytes {
			if counted += chunkBytes; !a.addOrEvict(chunkBytes) {
				return nil, counted, ErrNodeFull
			}
			if filled = append(filled, chunks.Get().(*[chunkBytes]byte)); len(filled)%chunksPerYield == 0 {
				runtime.Gosched()
			}
		}
		var n int
		n, err = r.Read(filled[len(filled)-1][size%chunkBytes:])
		size += n
	}
	if !errors.Is(err, io.EOF) {
		return nil, counted, err
	}
	if more := copiesInUse*size - counted; more > 0 {
		if counted += more; !a.addOrEvict(more) {
			return nil, counted, ErrNodeFull
		}
	}
	message = make([]byte, size)
	for i, chunk := range filled {
		copy(message[i*chunkBytes:], chunk[:])
	}
	return message, counted, nil
}

// addOrEvict is Add for a caller that can wait for evictions, which keeps it from outrunning them.
func (a *Account) addOrEvict(bytes int) (open bool) {
	if open = a.Add(bytes); open && a.node.isOver() {
		_ = a.node.MakeSpace()
		return a.IsOpen()
	}
	return open
}
