package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/labstack/echo/v4"

	"pgcast/bridge"
	"pgcast/server/auth"
	"pgcast/server/session"
	"pgcast/server/web"
)

const (
	maxBodyBytes = bridge.MaxPayloadBytes + 64<<10
	// requestTimeout includes the wait for a connection.
	requestTimeout = 10 * time.Second
	// All of it is local to the transaction, so a pooler passes none of it on.
	begin = "begin; set local statement_timeout = '5s'; set local lock_timeout = '2s'; set local jit = off; " +
		"set local timezone = 'UTC'; set local intervalstyle = 'postgres'; set local search_path = ''"
)

// operation is a route that one statement answers.
type operation struct {
	method, path string
	// input declares the fields as SQL columns, with ! after those that are required. They come from
	// the path, and from the query of a GET or the body of anything else. The statement finds them in the table "input".
	input string
	// asBridge is for webhooks and the status, on which service_role has no rights.
	asBridge bool
	// with is more common table expressions. query gives one JSON value; no row means 404.
	with, query string
	status      int
}

// fields returns the names of the input's columns, and of those that are required.
func (op *operation) fields() (all, required []string) {
	for column := range strings.SplitSeq(op.input, ",") {
		if words := strings.Fields(column); len(words) > 0 {
			name := strings.Trim(words[0], `"`)
			if all = append(all, name); strings.HasSuffix(column, "!") {
				required = append(required, name)
			}
		}
	}
	return all, required
}

func (op *operation) statement() string {
	columns := cmp.Or(strings.ReplaceAll(op.input, "!", ""), "nothing text")
	statement := "with input as (select * from jsonb_to_record($1::text::jsonb) fields(" + columns + "))"
	if op.with != "" {
		statement += ", " + op.with
	}
	return statement + " " + op.query
}

func (h *Handler) perform(op operation) action {
	statement, options := op.statement(), pgx.TxOptions{BeginQuery: begin}
	if !op.asBridge {
		options.BeginQuery += "; set local role " + auth.RoleService
	}
	all, required := op.fields()
	return func(c echo.Context, _ session.Caller) error {
		input, err := readInput(c, all, required)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(c.Request().Context(), requestTimeout)
		defer cancel()
		var answer []byte
		err = pgx.BeginTxFunc(ctx, h.pool, options, func(tx pgx.Tx) error {
			return tx.QueryRow(ctx, statement, string(input)).Scan(&answer)
		})
		if err != nil {
			p := databaseProblem(err)
			if p.Status >= http.StatusInternalServerError && c.Request().Context().Err() == nil {
				h.sessions.Warn("an admin request failed", "route", c.Path(), "error", err)
			}
			return p
		}
		if op.method != http.MethodGet {
			h.log.Info("an administrator made a change", "method", op.method, "route", c.Path(), "id", c.Param("id"))
		}
		if op.status == http.StatusNoContent {
			return c.NoContent(op.status)
		}
		return c.JSONBlob(cmp.Or(op.status, http.StatusOK), answer)
	}
}

// readInput gathers a request's fields into one JSON object. Values pass through as they were written.
func readInput(c echo.Context, all, required []string) ([]byte, error) {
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
		if !slices.Contains(all, name) {
			return nil, invalid("There is no field %.100q; this takes: %s", name, cmp.Or(strings.Join(all, ", "), "nothing"))
		}
	}
	for _, name := range required {
		if value := input[name]; value == nil || string(value) == "null" {
			return nil, invalid("%s is required", name)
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
