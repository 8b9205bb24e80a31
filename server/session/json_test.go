package session

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// One frame that a browser cannot parse would reach every subscriber of its topic.
func TestCheckJSONAgreesWithTheStandardLibrary(t *testing.T) {
	samples := []string{
		`{"a":[1,-0.5e+3,true,false,null,{},[]],"b":"\u00e9\"\\\n"}`, `["a string of more than thirty-two plain bytes","é",10E2]`,
		` -12.75 `, `"\ud83d\ude00"`, `{"":0}`,
	}
	const alphabet = "\"\\{}[],:019.eE+-uxtn/ \t\n\v\x00\x1f\x7f\xff"
	random := rand.New(rand.NewPCG(1, 2))
	accepted := 0
	for range 200_000 {
		text := samples[random.IntN(len(samples))]
		for range 1 + random.IntN(2) {
			at, letter := random.IntN(len(text)), random.IntN(len(alphabet))
			text = text[:at] + alphabet[letter:letter+random.IntN(2)] + text[at+random.IntN(2):]
		}
		valid := json.Valid([]byte(text)) && utf8.ValidString(text)
		if valid {
			accepted++
		}
		require.Equal(t, valid, CheckJSON("text", []byte(text)) == nil, "%q", text)
	}
	require.Greater(t, accepted, 10_000)
}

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
