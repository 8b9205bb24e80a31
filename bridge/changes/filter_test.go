package changes

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func term(column, operator string, values ...string) condition {
	operator, negated := strings.CutPrefix(operator, "not.")
	return condition{Column: column, Negated: negated, Operator: operator, Values: values}
}

func withNull(c condition) condition {
	c.WithNull = true
	return c
}

func TestParseFilter(t *testing.T) {
	for text, want := range map[string][]condition{
		"":                                 nil,
		" \t":                              nil,
		"a=eq.":                            {term("a", "eq", "")},
		" a=eq.x y \n":                     {term("a", "eq", "x y")},
		"a=eq.1.5=x, b =not.is.NULL":       {term("a", "eq", "1.5=x"), term("b", "not.is", "null")},
		`a=in.(red, "b,)" ,""),b=like.(%)`: {term("a", "in", "red", "b,)", ""), term("b", "like", "(%)")},
		"a=in.()":                          {term("a", "in")},
		`a=in.(1,NULL,"null",f(x))`:        {withNull(term("a", "in", "1", "null", "f(x)"))},
		"a=eq.Acme (UK, Ltd),b=eq.1":       {term("a", "eq", "Acme (UK, Ltd)"), term("b", "eq", "1")},
		"a=eq.:(,b=eq.1":                   {term("a", "eq", ":("), term("b", "eq", "1")},
		`a=eq."x,b=eq.5`:                   {term("a", "eq", `"x`), term("b", "eq", "5")},
		`a=eq."x"y,b=eq.5" wide`:           {term("a", "eq", `"x"y`), term("b", "eq", `5" wide`)},
		`a=isdistinct.null`:                {withNull(term("a", "isdistinct"))},
		`a=isdistinct."null"`:              {term("a", "isdistinct", "null")},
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
		"a=in.(1":    "in takes",
		"a=in.(" + strings.Repeat("1,", 100) + "1)": "up to 100",
		strings.Repeat("a=eq.1,", 21):               "at most 20",
		"a=eq." + strings.Repeat("x", 8192):         "over 8192",
	} {
		_, err := parseFilter(text)
		require.ErrorContains(t, err, want, text)
	}
}

func TestAnyValueSurvivesQuotingAndNoTextPanics(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{`"`, `\`, ",", "(", ")", ".", "=", " ", "é", "a", "null", "in.", "eq.", "not.", "a=in.("}
	for range 5000 {
		var value string
		for range random.IntN(8) {
			value += pieces[random.IntN(len(pieces))]
		}
		require.NotPanics(t, func() { _, _ = parseFilter(value) }, value)
		quoted := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + `"`
		got, err := parseFilter("a=eq." + quoted + ",b=not.in.(" + quoted + "," + quoted + ")")
		require.NoError(t, err)
		require.Equal(t, []condition{term("a", "eq", value), term("b", "not.in", value, value)}, got)
	}
}
