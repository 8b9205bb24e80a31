package session

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyNestingCountsAsDepth(t *testing.T) {
	nested := func(opening, closing string, depth int) []byte {
		return []byte(strings.Repeat(opening, depth) + "0" + strings.Repeat(closing, depth))
	}
	for opening, closing := range map[string]string{`[`: `]`, `{"a":`: `}`, `["]\"]",`: `]`, `{"[\\":`: `}`} {
		require.NoError(t, CheckJSON("text", nested(opening, closing, maxJSONDepth)), opening)
		require.ErrorContains(t, CheckJSON("text", nested(opening, closing, maxJSONDepth+1)), "nested", opening)
	}
	require.NoError(t, CheckJSON("text", []byte("["+strings.Repeat("{},", 1000)+"0]")))
}
