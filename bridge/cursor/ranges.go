package cursor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Range is the transaction ids from First up to, and not including, End.
type Range struct{ First, End int64 }

// Ranges are sorted, not empty, and neither overlap nor touch.
type Ranges []Range

// Running returns the transactions that a Postgres snapshot ("xmin:xmax:xip,…") may not
// see. A snapshot lists none from xmax on, so assigned says how many ids had
// been handed out beyond that.
func Running(snapshot string, assigned int64) (Ranges, error) {
	parts := strings.FieldsFunc(snapshot, func(r rune) bool { return r == ':' || r == ',' })
	ids := make([]int64, len(parts))
	for i, part := range parts {
		var err error
		if ids[i], err = strconv.ParseInt(part, 10, 64); err != nil {
			return nil, fmt.Errorf("parse snapshot: %w", err)
		}
	}
	if len(ids) < 2 {
		return nil, fmt.Errorf("parse snapshot %q: no xmax", snapshot)
	}
	var running Ranges
	for _, xid := range ids[2:] {
		running = running.extend(Range{xid, xid + 1})
	}
	return running.extend(Range{ids[1], ids[1] + assigned}), nil
}

// extend adds a range that starts at or after the end of the last.
func (rs Ranges) extend(r Range) Ranges {
	switch last := len(rs) - 1; {
	case r.First >= r.End:
		return rs
	case last >= 0 && rs[last].End == r.First:
		rs[last].End = r.End
		return rs
	default:
		return append(rs, r)
	}
}

// Contains reports whether a transaction is in one of the ranges.
func (rs Ranges) Contains(xid int64) bool {
	return slices.ContainsFunc(rs, func(r Range) bool { return r.First <= xid && xid < r.End })
}

func (rs Ranges) minus(others Ranges) Ranges {
	var rest Ranges
	for _, r := range rs {
		for len(others) > 0 && others[0].End <= r.First {
			others = others[1:]
		}
		for _, other := range others {
			if other.First >= r.End {
				break
			}
			rest = rest.extend(Range{r.First, other.First})
			r.First = other.End
		}
		rest = rest.extend(r)
	}
	return rest
}

// String returns the ranges as an int8multirange literal.
func (rs Ranges) String() string {
	texts := make([]string, len(rs))
	for i, r := range rs {
		texts[i] = fmt.Sprintf("[%d,%d)", r.First, r.End)
	}
	return "{" + strings.Join(texts, ",") + "}"
}
