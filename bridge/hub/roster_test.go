package hub

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"pgcast/bridge"
)

func TestARosterListsWhoIsPresentOldestFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var r roster
		present, origins := map[int]*entry{}, rapid.IntRange(0, 8)
		t.Repeat(map[string]func(*rapid.T){
			"track": func(t *rapid.T) {
				origin, m := origins.Draw(t, "origin"), &entry{Member: bridge.Member{Since: time.Unix(rapid.Int64Range(0, 20).Draw(t, "since"), 0)}}
				r.replace(present[origin], m)
				present[origin] = m
			},
			"untrack": func(t *rapid.T) {
				origin := origins.Draw(t, "origin")
				r.replace(present[origin], nil)
				delete(present, origin)
			},
			"snapshot": func(t *rapid.T) {
				listed := r.oldestFirst()
				var wanted []*bridge.Member
				for _, e := range present {
					wanted = append(wanted, e.member())
				}
				require.ElementsMatch(t, wanted, listed)
				require.True(t, slices.IsSortedFunc(listed, func(a, b *bridge.Member) int { return a.Since.Compare(b.Since) }))
			},
			"": func(t *rapid.T) { require.LessOrEqual(t, len(r.members), 2*len(present)) },
		})
	})
}
