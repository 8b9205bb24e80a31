package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"pgcast/bridge"
	"pgcast/server/session"
	"pgcast/server/web"
)

const maxBodyBytes = bridge.MaxPayloadBytes + 64<<10

// field is one that a request may have: in its path, and in the query of a GET or the body of anything else.
type field struct {
	sqlType  string
	required bool
}

// fieldsOf reads a list of SQL columns, with ! after those that are required.
func fieldsOf(columns string) map[string]field {
	fields := map[string]field{}
	for column := range strings.SplitSeq(columns, ",") {
		if name, sqlType, ok := strings.Cut(strings.TrimSpace(column), " "); ok {
			sqlType, required := strings.CutSuffix(sqlType, "!")
			fields[strings.Trim(name, `"`)] = field{sqlType, required}
		}
	}
	return fields
}

// forms refuse JSON values at whose meaning Postgres would guess: a retention of 7 as seconds, or 01/02/2027 as January.
var forms = map[string]struct {
	pattern *regexp.Regexp
	name    string
}{
	"text":        {regexp.MustCompile(`^"`), "a string"},
	"interval":    {regexp.MustCompile(`^(0|"0"|".*[A-Za-z:].*")$`), `a time with its unit, such as "3 days"`},
	"timestamptz": {regexp.MustCompile(`^"\s*\d{4}-`), `a time such as "2027-01-02T09:30:00Z"`},
}

// readInput gathers a request's fields into one JSON object. Values pass through as they were written.
func readInput(c echo.Context, fields map[string]field) ([]byte, error) {
	input, err := readBody(c)
	if err != nil {
		return nil, err
	}
	setText := func(name, value string) { input[name], _ = json.Marshal(value) }
	for name, values := range c.QueryParams() {
		if c.Request().Method != http.MethodGet {
			return nil, invalid("Give %.100q in the JSON body, not in the URL", name)
		} else if values[0] != "" {
			setText(name, values[0])
		}
	}
	for _, name := range c.ParamNames() {
		setText(name, web.PathParam(c, name))
	}
	for name := range input {
		if _, known := fields[name]; !known {
			return nil, invalid("There is no field %.100q; this takes: %s", name, cmp.Or(strings.Join(slices.Sorted(maps.Keys(fields)), ", "), "nothing"))
		}
	}
	for name, field := range fields {
		value := input[name]
		given := value != nil && string(value) != "null"
		if field.required && !given {
			return nil, invalid("%s is required", name)
		}
		if form, checked := forms[field.sqlType]; given && checked && !form.pattern.Match(value) {
			return nil, invalid("%s must be %s", name, form.name)
		}
	}
	return json.Marshal(input)
}

func readBody(c echo.Context) (map[string]json.RawMessage, error) {
	body, err := io.ReadAll(http.MaxBytesReader(c.Response().Writer, c.Request().Body, maxBodyBytes))
	if err != nil {
		tooLarge := invalid("The body is over %d bytes, or was cut short", maxBodyBytes)
		tooLarge.Status = http.StatusRequestEntityTooLarge
		return nil, tooLarge
	}
	if body, err = web.DecodeText(c.Request().Header.Get(echo.HeaderContentType), body); err != nil {
		return nil, refused(err)
	}
	fields := map[string]json.RawMessage{}
	if len(bytes.TrimSpace(body)) == 0 {
		return fields, nil
	}
	if err := session.CheckJSON("body", body); err != nil {
		return nil, refused(err)
	}
	if json.Unmarshal(body, &fields) != nil || fields == nil {
		return nil, invalid("The body must be a JSON object")
	}
	return fields, nil
}
