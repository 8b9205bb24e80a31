// Package cursor tracks which stored rows a reader has seen.
//
// Rows are numbered by a sequence, but commit in another order, so "everything
// up to this number" would skip a row that commits late. A [Snapshot] therefore
// also remembers which transactions were running. After a snapshot, a row is unseen
// if it is
//
//   - fresh: its seq is above the snapshot's, or
//   - late: its transaction was running, and its seq is above the snapshot's floor.
//
// Late rows are read first, by (xid, seq), then fresh rows by seq. So a
// transaction's rows keep their order, and precede those sent after its commit.
// No transaction is held between pages, and an open transaction delays only its
// own rows.
package cursor

import "math"

// Snapshot describes the rows that were committed at one instant.
type Snapshot struct {
	// Seq and Time (epoch microseconds) identify the newest row: the anchor.
	// If it has vanished, history was rewound.
	Seq, Time int64
	Visibility
}

// Visibility tells which of the rows up to a snapshot's Seq were not committed yet.
type Visibility struct {
	Running Ranges
	// Floor is 0 except after a restore from another cluster. Rows up to it
	// are committed, whatever their xids mean here.
	Floor int64
	// Removals counts the times that upkeep had removed rows.
	Removals int64
}

// Cursor is a position: at a snapshot, or among the late rows that follow one.
type Cursor struct {
	Snapshot
	late *latePosition
}

type latePosition struct {
	// towards is the snapshot that is being read up to. It is kept until all late rows are read, or their order would change.
	towards  Visibility
	xid, seq int64
}

// At returns the position just after the rows of a snapshot.
func At(snapshot Snapshot) Cursor { return Cursor{Snapshot: snapshot} }

// AtSnapshot reports whether the position is not among late rows.
func (c Cursor) AtSnapshot() bool { return c.late == nil }

// LateRow identifies the row that a position among late rows follows.
func (c Cursor) LateRow() (xid, seq int64) { return c.late.xid, c.late.seq }

// AfterTransaction moves a position among late rows past the other late rows of its transaction.
func (c Cursor) AfterTransaction() Cursor {
	c.late = &latePosition{towards: c.late.towards, xid: c.late.xid, seq: c.Seq}
	return c
}

// Window is the next stretch of unseen rows. Its exported fields are the
// arguments of realtime._read_page.
type Window struct {
	From Cursor
	// Late rows are those of the transactions LateFirst[i] up to LateEnd[i]
	// with a seq above LateAfter[i].
	LateFirst, LateEnd, LateAfter []int64
	To                            Snapshot
	// Partial is true if To is earlier than the snapshot that was asked for, so that another window must follow.
	Partial bool
}

// Until returns the rows to read next on the way to a later snapshot.
func (c Cursor) Until(to Snapshot) *Window {
	w := &Window{From: c, To: to}
	if c.late != nil {
		w.To, w.Partial = Snapshot{Seq: c.Seq, Time: c.Time, Visibility: c.late.towards}, true
	}
	ended := c.Running
	if w.To.Floor <= c.Floor {
		// After a restore, an xid that is running here may also be one that ended there.
		ended = ended.minus(w.To.Running)
	}
	if c.late != nil {
		w.addLate(Range{c.late.xid, c.late.xid + 1}, c.late.seq)
		ended = ended.minus(Ranges{{0, c.late.xid + 1}})
	}
	for _, r := range ended {
		w.addLate(r, c.Floor)
	}
	return w
}

func (w *Window) addLate(r Range, after int64) {
	w.LateFirst = append(w.LateFirst, r.First)
	w.LateEnd = append(w.LateEnd, r.End)
	w.LateAfter = append(w.LateAfter, after)
}

// Empty reports whether there is nothing to read: no late row is possible, and both snapshots have the same newest row.
func (w *Window) Empty() bool {
	return len(w.LateFirst) == 0 && w.To.Seq == w.From.Seq && w.To.Time == w.From.Time
}

// OldestLateXid returns the lowest xid that a late row of the window can have.
func (w *Window) OldestLateXid() int64 {
	if len(w.LateFirst) == 0 {
		return math.MaxInt64
	}
	return w.LateFirst[0]
}

// After returns the position just after one of the window's rows.
func (w *Window) After(seq, xid, time int64) Cursor {
	if seq <= w.From.Seq {
		return Cursor{Snapshot: w.From.Snapshot, late: &latePosition{towards: w.To.Visibility, xid: xid, seq: seq}}
	}
	return At(Snapshot{Seq: seq, Time: time, Visibility: w.To.Visibility})
}
