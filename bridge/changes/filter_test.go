package changes

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestParseFilter(t *testing.T) {
	for text, want := range map[string][]condition{
		"":                                 nil,
		"a=eq.":                            {{"a", false, "eq", []string{""}}},
		"a=eq.1.5=x, b =not.is.NULL":       {{"a", false, "eq", []string{"1.5=x"}}, {"b", true, "is", []string{"null"}}},
		`a=in.(red, "b,)" ,""),b=like.(%)`: {{"a", false, "in", []string{"red", "b,)", ""}}, {"b", false, "like", []string{"(%)"}}},
		`a=isdistinct.null`:                {{"a", false, "isdistinct", nil}},
		`a=isdistinct."null"`:              {{"a", false, "isdistinct", []string{"null"}}},
	} {
		got, err := parseFilter(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		"a":          "column=operator.value",
		"=eq.1":      "column=operator.value",
		"a=eq.x,y":   "needs double quotes",
		"a=same.1":   "not one of",
		"a=is.1":     "is takes",
		`a=like.\\\`: "ends with the escape",
		"a=in.1":     "in takes",
		"a=in.()":    "in takes",
		"a=in.(1":    "in takes",
		`a=eq."x`:    "no closing quote",
		`a=eq."x"y`:  "expected a comma",
		"a=in.(" + strings.Repeat("1,", 100) + "1)": "1 to 100",
		strings.Repeat("a=eq.1,", 21):               "at most 20",
		"a=eq." + strings.Repeat("x", 8192):         "over 8192",
	} {
		_, err := parseFilter(text)
		require.ErrorContains(t, err, want, text)
	}
}

func TestAnyValueSurvivesQuotingAndNoTextPanics(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{`"`, `\`, ",", "(", ")", ".", "=", " ", "é", "a", "in.", "eq.", "not.", "a=in.("}
	for range 5000 {
		var value string
		for range random.IntN(8) {
			value += pieces[random.IntN(len(pieces))]
		}
		require.NotPanics(t, func() { _, _ = parseFilter(value) }, value)
		quoted := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + `"`
		got, err := parseFilter("a=eq." + quoted + ",b=not.in.(" + quoted + "," + quoted + ")")
		require.NoError(t, err)
		require.Equal(t, []condition{{"a", false, "eq", []string{value}}, {"b", true, "in", []string{value, value}}}, got)
	}
}
