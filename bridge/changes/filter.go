package changes

import (
	"fmt"
	"slices"
	"strings"
)

const (
	maxFilterBytes = 8192
	maxConditions  = 20
	maxInValues    = 100
)

var operators = []string{"eq", "neq", "lt", "lte", "gt", "gte", "in", "like", "ilike", "is", "match", "imatch", "isdistinct"}

// condition is one term of a filter, in the form that realtime._filter_test reads.
type condition struct {
	Column   string `json:"column"`
	Negated  bool   `json:"negated"`
	Operator string `json:"operator"`
	// Values leaves out NULL. WithNull says that it was one of them.
	Values   []string `json:"values"`
	WithNull bool     `json:"with_null"`
}

// parseFilter reads terms of the form column=[not.]operator.value, joined by commas.
func parseFilter(text string) ([]condition, error) {
	if len(text) > maxFilterBytes {
		return nil, fmt.Errorf("the filter is over %d bytes", maxFilterBytes)
	}
	terms := splitAtCommas(text, true)
	if len(terms) > maxConditions {
		return nil, fmt.Errorf("a filter has at most %d conditions", maxConditions)
	}
	var conditions []condition
	for _, term := range terms {
		c, err := parseCondition(term)
		if err != nil {
			return nil, err
		}
		conditions = append(conditions, c)
	}
	return conditions, nil
}

func parseCondition(term string) (c condition, err error) {
	column, rest, hasColumn := strings.Cut(term, "=")
	rest, c.Negated = strings.CutPrefix(strings.TrimLeft(rest, " "), "not.")
	operator, value, hasValue := strings.Cut(rest, ".")
	c.Column, c.Operator = strings.TrimSpace(column), operator
	switch {
	case !hasColumn || !hasValue || c.Column == "":
		return c, fmt.Errorf("%q is not like column=operator.value; a value that has a comma needs double quotes", term)
	case !slices.Contains(operators, operator):
		return c, fmt.Errorf("the operator %q is not one of %s", operator, strings.Join(operators, ", "))
	case operator == "in":
		return c, c.addList(value)
	case operator == "isdistinct":
		c.addNullable(value)
		return c, nil
	}

	value = unquote(value)
	switch {
	case operator == "is":
		if value = strings.ToLower(strings.TrimSpace(value)); !slices.Contains([]string{"null", "true", "false", "unknown"}, value) {
			return c, fmt.Errorf("is takes null, true, false or unknown, not %q", value)
		}
	case strings.HasSuffix(operator, "like") && (len(value)-len(strings.TrimRight(value, `\`)))%2 == 1:
		// Postgres would refuse this pattern only when a row matches up to its end.
		return c, fmt.Errorf("the pattern %q ends with the escape character", value)
	}
	c.Values = []string{value}
	return c, nil
}

func (c *condition) addList(text string) error {
	inside, opened := strings.CutPrefix(text, "(")
	inside, closed := strings.CutSuffix(inside, ")")
	values := splitAtCommas(inside, false)
	if !opened || !closed || len(values) > maxInValues {
		return fmt.Errorf("in takes up to %d values in parentheses, like in.(a,b)", maxInValues)
	}
	for _, value := range values {
		c.addNullable(value)
	}
	return nil
}

// addNullable takes the word null, without quotes, for NULL.
func (c *condition) addNullable(value string) {
	if strings.EqualFold(strings.TrimSpace(value), "null") {
		c.WithNull = true
	} else {
		c.Values = append(c.Values, unquote(value))
	}
}

// splitAtCommas returns the parts between commas, trimmed, and without the empty ones. A comma in double quotes does
// not split, nor with nested one in parentheses. A quote or parenthesis that is never closed is an ordinary character.
func splitAtCommas(text string, nested bool) (parts []string) {
	var commas []int
	// open has, for each open parenthesis, how many commas came before it.
	var open []int
	previous := byte(',')
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == ' ':
			continue
		case c == '"' && strings.IndexByte(".(,", previous) >= 0:
			i += max(closingQuote(text[i:]), 0)
		case c == ',':
			commas = append(commas, i)
		case c == '(' && nested:
			open = append(open, len(commas))
		case c == ')' && len(open) > 0:
			commas, open = commas[:open[len(open)-1]], open[:len(open)-1]
		}
		previous = text[i]
	}

	start := 0
	for _, end := range append(commas, len(text)) {
		if part := strings.TrimSpace(text[start:end]); part != "" {
			parts = append(parts, part)
		}
		start = end + 1
	}
	return parts
}

// closingQuote returns the index of the quote that closes the one at the start of text, or -1.
func closingQuote(text string) int {
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '"':
			return i
		case '\\':
			i++
		}
	}
	return -1
}

// unquote leaves a value as it is unless all of it is in double quotes.
func unquote(value string) string {
	if !strings.HasPrefix(value, `"`) || closingQuote(value) != len(value)-1 {
		return value
	}
	var plain []byte
	for i := 1; i < len(value)-1; i++ {
		if value[i] == '\\' {
			i++
		}
		plain = append(plain, value[i])
	}
	return string(plain)
}
