package admin

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

// valueType says which JSON values a field of some SQL type takes. Postgres would refuse
// most others in its own words, and guess at the rest: 7 as seconds, or 01/02/2027 as January.
type valueType struct {
	accepts func(json string) bool
	// description completes the sentence "This must be".
	description string
}

var valueTypes = map[string]valueType{
	"text":        {isString, "a string"},
	"text[]":      {isStringList, "an array of strings"},
	"boolean":     {unquoted(isBoolean), "true or false"},
	"integer":     {unquoted(isInteger(32)), "a whole number of at most nine digits"},
	"bigint":      {unquoted(isInteger(64)), "a whole number"},
	"uuid":        {unquoted(isUUID), "a UUID, with all of its 32 digits"},
	"timestamptz": {unquoted(isTime), `a time such as "2027-01-02T09:30:00Z"`},
	"interval":    {unquoted(durationSyntax.MatchString), `a number with its unit, such as "3 days". Spell out minutes and months`},
	"interval[]":  {isDurationList, `an array of numbers with their units, such as ["5 seconds", "2 hours"]. Spell out minutes`},
	"object":      {func(json string) bool { return strings.HasPrefix(json, "{") }, "a JSON object"},
}

// durationSyntax admits the intervals that have one reading: amounts with their units, hours:minutes:seconds as Postgres
// prints them, ISO 8601, and 0. It leaves out "12M" (minutes or months), "12:30" and "1.000 days".
var durationSyntax = func() *regexp.Regexp {
	const (
		amount = `\d{1,9}(\.\d{1,2})?`
		unit   = `(ms|milliseconds?|s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?|mons?|months?|y|yrs?|years?)`
		clock  = `\d{1,9}:[0-5]\d:[0-5]\d(\.\d+)?`
		iso    = `(?-i:P(\d{1,9}[YMWD])+(T(\d{1,9}[HMS])+)?|PT(\d{1,9}[HMS])+)`
		part   = amount + ` *` + unit + `[ ,]*`
	)
	return regexp.MustCompile(`(?i)^\s*(0|(` + part + `)+|(` + part + `)*` + clock + `|` + iso + `)\s*$`)
}()

// timeSyntax captures the date, the time of day and its seconds. A time with no zone is in UTC.
var timeSyntax = regexp.MustCompile(`(?i)^\s*(\d{4}-\d\d-\d\d)(?:[T ]((?:[01]\d|2[0-3]):[0-5]\d)(:[0-5]\d(?:\.\d+)?)? ?(?:Z|UTC|[+-](?:0\d|1[0-4])(?::?[0-5]\d)?)?)?\s*$`)

// unquoted also takes a value that is written as a string, as every value in a URL is.
func unquoted(accepts func(string) bool) func(string) bool {
	return func(value string) bool {
		_ = json.Unmarshal([]byte(value), &value) // What is no string stays as it is.
		return accepts(value)
	}
}

func isString(json string) bool { return strings.HasPrefix(json, `"`) }

func isStringList(value string) bool { return json.Unmarshal([]byte(value), new([]string)) == nil }

func isDurationList(value string) bool {
	var items []string
	return json.Unmarshal([]byte(value), &items) == nil && !slices.ContainsFunc(items, func(item string) bool { return !durationSyntax.MatchString(item) })
}

func isBoolean(text string) bool {
	_, err := strconv.ParseBool(text)
	return err == nil
}

func isInteger(bits int) func(string) bool {
	return func(text string) bool {
		_, err := strconv.ParseInt(strings.TrimSpace(text), 10, bits)
		return err == nil
	}
}

func isUUID(text string) bool { return uuid.Validate(text) == nil && !strings.Contains(text, ":") }

func isTime(text string) bool {
	parts := timeSyntax.FindStringSubmatch(text)
	if parts == nil {
		return false
	}
	day, err := time.Parse(time.DateOnly, parts[1])
	return err == nil && day.Year() > 0
}
