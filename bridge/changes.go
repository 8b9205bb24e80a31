package bridge

import "sync"

// watchers follow the feed with cursors of their own, and leave the polling to the reader.
type watchers struct {
	mu    sync.Mutex
	bells []chan struct{}
}

// Changes returns a channel that is signalled whenever there may be new rows: the
// reader saw the sequence advance or a transaction end. Signals do not queue up.
// The channel lasts as long as the bridge.
func (b *Bridge) Changes() <-chan struct{} {
	w, bell := &b.reader.watchers, make(chan struct{}, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bells = append(w.bells, bell)
	return bell
}

func (w *watchers) wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, bell := range w.bells {
		signal(bell)
	}
}
