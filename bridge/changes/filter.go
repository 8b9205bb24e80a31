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
	// Values is empty for NULL.
	Values []string `json:"values"`
}

func (c condition) isPattern() bool {
	return strings.HasSuffix(c.Operator, "like") || strings.HasSuffix(c.Operator, "match")
}

func columnsOf(conditions []condition) (names []string) {
	for _, c := range conditions {
		names = append(names, c.Column)
	}
	return names
}

// parseFilter reads terms of the form column=[not.]operator.value, joined by commas.
func parseFilter(text string) ([]condition, error) {
	if len(text) > maxFilterBytes {
		return nil, fmt.Errorf("the filter is over %d bytes", maxFilterBytes)
	}
	var conditions []condition
	for rest := text; strings.TrimSpace(rest) != ""; {
		c, after, err := parseCondition(rest)
		if err != nil {
			return nil, err
		}
		var separated bool
		if rest, separated = strings.CutPrefix(strings.TrimLeft(after, " "), ","); !separated && rest != "" {
			return nil, fmt.Errorf("expected a comma before %q", rest)
		}
		if conditions = append(conditions, c); len(conditions) > maxConditions {
			return nil, fmt.Errorf("a filter has at most %d conditions", maxConditions)
		}
	}
	return conditions, nil
}

func parseCondition(text string) (c condition, rest string, err error) {
	column, rest, hasColumn := strings.Cut(text, "=")
	rest, c.Negated = strings.CutPrefix(strings.TrimLeft(rest, " "), "not.")
	operator, rest, hasValue := strings.Cut(rest, ".")
	c.Column, c.Operator = strings.TrimSpace(column), operator
	switch {
	case !hasColumn || !hasValue || c.Column == "":
		return c, "", fmt.Errorf("%q is not like column=operator.value; a value that has a comma needs double quotes", text)
	case !slices.Contains(operators, operator):
		return c, "", fmt.Errorf("the operator %q is not one of %s", operator, strings.Join(operators, ", "))
	case operator == "in":
		c.Values, rest, err = parseList(rest)
		return c, rest, err
	}

	quoted := strings.HasPrefix(rest, `"`)
	value, rest, err := parseValue(rest, ",")
	switch word := strings.ToLower(strings.TrimSpace(value)); {
	case err != nil:
	case operator == "is" && !slices.Contains([]string{"null", "true", "false", "unknown"}, word):
		err = fmt.Errorf("is takes null, true, false or unknown, not %q", value)
	case strings.HasSuffix(operator, "like") && (len(value)-len(strings.TrimRight(value, `\`)))%2 == 1:
		// Postgres would say so only for a row that matches up to there.
		err = fmt.Errorf("the pattern %q ends with the escape character", value)
	case operator == "is":
		c.Values = []string{word}
	case operator != "isdistinct" || quoted || word != "null":
		c.Values = []string{value}
	}
	return c, rest, err
}

func parseList(text string) (values []string, rest string, err error) {
	rest, more := strings.CutPrefix(text, "(")
	for more {
		rest = strings.TrimLeft(rest, " ")
		quoted := strings.HasPrefix(rest, `"`)
		var value string
		if value, rest, err = parseValue(rest, ",)"); err != nil {
			return nil, "", err
		}
		if !quoted {
			value = strings.TrimRight(value, " ")
		}
		if quoted || value != "" {
			values = append(values, value)
		}
		rest, more = strings.CutPrefix(strings.TrimLeft(rest, " "), ",")
	}
	rest, closed := strings.CutPrefix(rest, ")")
	if !closed || len(values) == 0 || len(values) > maxInValues {
		return nil, "", fmt.Errorf("in takes 1 to %d values in parentheses, like in.(a,b)", maxInValues)
	}
	return values, rest, nil
}

// parseValue reads a value in double quotes, or else up to one of the ends.
func parseValue(text, ends string) (value, rest string, err error) {
	if !strings.HasPrefix(text, `"`) {
		end := strings.IndexAny(text, ends)
		if end < 0 {
			end = len(text)
		}
		return text[:end], text[end:], nil
	}
	var unquoted []byte
	for i := 1; i < len(text); i++ {
		if text[i] == '"' {
			return string(unquoted), text[i+1:], nil
		}
		if text[i] == '\\' && i+1 < len(text) {
			i++
		}
		unquoted = append(unquoted, text[i])
	}
	return "", "", fmt.Errorf("%s has no closing quote", text)
}
