package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"pgcast/bridge"
	"pgcast/server/session"
	"pgcast/server/web"
)

const maxBodyBytes = bridge.MaxPayloadBytes + 64<<10

// field describes one input of a request. It comes in the path, in the query of a GET, or in the body of any other method.
type field struct {
	sqlType  string
	required bool
}

// fieldsOf reads a list of SQL columns, with ! after those that are required. The type "object" is jsonb that must be an object.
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

// object holds a request's fields, each as it was written, so that no number is rounded.
type object map[string]json.RawMessage

// readInput gathers the fields of a request's body, query and path.
func readInput(c echo.Context) (object, error) {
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
	return input, nil
}

// check refuses unknown fields, missing ones and values of the wrong type. It returns the object as JSON.
func (o object) check(fields map[string]field) ([]byte, error) {
	names := slices.Sorted(maps.Keys(fields))
	for name := range o {
		if _, known := fields[name]; !known {
			return nil, invalid("There is no field %.100q; this takes: %s", name, cmp.Or(strings.Join(names, ", "), "nothing"))
		}
	}
	for _, name := range names {
		value, field := string(o[name]), fields[name]
		valueType, checked := valueTypes[field.sqlType]
		switch given := value != "" && value != "null"; {
		case !given && field.required:
			return nil, invalidField(name, "is required")
		case given && checked && !valueType.accepts(value):
			return nil, invalidField(name, "must be %s", valueType.description)
		}
	}
	return json.Marshal(o)
}

// given returns the fields that have a value.
func (o object) given(fields map[string]field) map[string]field {
	given := maps.Clone(fields)
	maps.DeleteFunc(given, func(name string, _ field) bool { return o[name] == nil })
	return given
}

func readBody(c echo.Context) (object, error) {
	body, err := io.ReadAll(http.MaxBytesReader(c.Response().Writer, c.Request().Body, maxBodyBytes))
	if err != nil {
		tooLarge := invalid("The body is over %d bytes, or was cut short", maxBodyBytes)
		tooLarge.Status = http.StatusRequestEntityTooLarge
		return nil, tooLarge
	}
	if body, err = web.DecodeText(c.Request().Header.Get(echo.HeaderContentType), body); err != nil {
		return nil, refused(err)
	}
	return parseObject(body)
}

// parseObject takes an empty body for an object with no fields.
func parseObject(body []byte) (object, error) {
	fields := object{}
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
