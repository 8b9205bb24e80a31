package bridge

import (
	"sync"

	"pgcast/bridge/cursor"
	"pgcast/internal/wait"
)

// watchers follow the feed with cursors of their own, and leave the polling to the reader.
type watchers struct {
	mu    sync.Mutex
	bells []wait.Bell
}

// Changes returns a channel that is signalled whenever there may be new rows: the
// reader saw the sequence advance or a transaction end. Signals do not queue up.
// The channel lasts as long as the bridge.
func (b *Bridge) Changes() <-chan struct{} {
	w, bell := &b.reader.watchers, wait.NewBell()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bells = append(w.bells, bell)
	return bell
}

func (w *watchers) wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, bell := range w.bells {
		bell.Ring()
	}
}

// OnCaptured has tell called at each of the reader's marks, with the tables that had rows captured
// since the last. Whoever reads those rows no further than that mark cannot overtake a revocation.
// tell must not block, and hears of tables only while some topic has a subscription. Call it before Run.
func (b *Bridge) OnCaptured(tell func(mark cursor.Mark, tables []string)) { b.reader.onCaptured = tell }

// AtNextMark calls tell, which must not block, between a mark that is yet to be taken and the next.
func (b *Bridge) AtNextMark(tell func(error)) {
	b.reader.atNextMark(func(_ cursor.Mark, err error) { tell(err) })
}
