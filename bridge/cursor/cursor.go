// Package cursor tracks which stored rows a reader has seen.
//
// Rows are numbered by a sequence, but commit in another order, so "everything
// up to this number" would skip a row that commits late. A [Mark] therefore
// also remembers which transactions were running. After a mark, a row is unseen
// if it is
//
//   - fresh: its seq is above the mark's, or
//   - late: its transaction was running, and its seq is above the mark's floor.
//
// Late rows are read first, by (xid, seq), then fresh rows by seq. So a
// transaction's rows keep their order, and precede those sent after its commit.
// No snapshot is held between pages, and an open transaction delays only its
// own rows.
package cursor

import "math"

// Mark describes the rows that were committed at one instant.
type Mark struct {
	// Seq and Time (epoch microseconds) identify the newest row: the anchor.
	// If it has vanished, history was rewound.
	Seq, Time int64
	Horizon
}

// Horizon tells which of the rows up to a mark's Seq were not committed yet.
type Horizon struct {
	Running Ranges
	// Floor is 0 except after a restore from another cluster. Rows up to it
	// are committed, whatever their xids mean here.
	Floor int64
	// Removals counts the times that upkeep had removed rows.
	Removals int64
}

// Cursor is a position: at a mark, or among the late rows that follow one.
type Cursor struct {
	Mark
	late *latePosition
}

type latePosition struct {
	// towards stays fixed until the late rows are read, or their order would change.
	towards  Horizon
	xid, seq int64
}

// At returns the position just after the rows of a mark.
func At(mark Mark) Cursor { return Cursor{Mark: mark} }

// AtMark reports whether the position is not among late rows.
func (c Cursor) AtMark() bool { return c.late == nil }

// Window is the next stretch of unseen rows. Its exported fields are the
// arguments of realtime._read_page.
type Window struct {
	From Cursor
	// Late rows are those of the transactions LateFirst[i] up to LateEnd[i]
	// with a seq above LateAfter[i].
	LateFirst, LateEnd, LateAfter []int64
	To                            Mark
	// Partial is true if To falls short of the mark that was asked for.
	Partial bool
}

// Until returns the rows to read next on the way to a later mark.
func (c Cursor) Until(to Mark) *Window {
	w := &Window{From: c, To: to}
	if c.late != nil {
		w.To, w.Partial = Mark{Seq: c.Seq, Time: c.Time, Horizon: c.late.towards}, true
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

// Empty reports that the window can hold no row and that the anchor is the newest row still.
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
		return Cursor{Mark: w.From.Mark, late: &latePosition{towards: w.To.Horizon, xid: xid, seq: seq}}
	}
	return At(Mark{Seq: seq, Time: time, Horizon: w.To.Horizon})
}
