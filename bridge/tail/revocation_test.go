package tail

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestPatternsMatchAsTheyDoInSQL(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(5, 6))
	words := func() []string {
		all := make([]string, 5000)
		for i := range all {
			for range random.IntN(6) {
				all[i] += []string{"a", "a", "é", "_", `\`, "%", "%"}[random.IntN(7)]
			}
		}
		return all
	}
	patterns, topics := words(), words()
	wanted := pgtest.Value[[]bool](pgtest.New(t),
		"select array(select realtime._pattern_matches(p, t) from unnest($1::text[], $2::text[]) pairs(p, t))", patterns, topics)
	require.Contains(t, wanted, true)
	for i, pattern := range patterns {
		require.Equal(t, wanted[i], matches(strings.Split(pattern, "%"), topics[i]), "%q and %q", pattern, topics[i])
	}
}
