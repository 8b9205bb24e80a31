package admin

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/labstack/echo/v4"

	"pgcast/bridge"
	"pgcast/internal/database"
	"pgcast/server/session"
)

const (
	// requestTimeout includes the wait for a connection.
	requestTimeout = 10 * time.Second
	// The settings are local to the transaction, so a pooler passes none of them on to another client.
	begin = "begin isolation level read committed; set local statement_timeout = '5s'; set local lock_timeout = '2s'; set local jit = off; " +
		"set local timezone = 'UTC'; set local intervalstyle = 'postgres'; set local search_path = pg_catalog, pg_temp"
	// Where the roles could not be made, only the schema's owner can run a node, and it has these rights itself.
	becomeService = "select set_config('role', 'service_role', true) where to_regrole('service_role') is not null"
)

// operation is a route that one statement answers.
type operation struct {
	method, path string
	// input declares the fields, as [fieldsOf] reads them. The statement finds them in the table "input".
	input string
	// asNode keeps the node's own role. It is for webhooks and the status, on which service_role has no rights.
	asNode bool
	// with adds common table expressions. query gives one JSON value, or no row for 404.
	with, query string
	status      int
}

func (op *operation) statement() string {
	columns := cmp.Or(strings.NewReplacer("!", "", " object", " jsonb").Replace(op.input), "nothing text")
	statement := "with input as (select * from jsonb_to_record($1::text::jsonb) fields(" + columns + "))"
	if op.with != "" {
		statement += ", " + op.with
	}
	return statement + " " + op.query
}

func (h *Handler) perform(op operation) action {
	statement, options := op.statement(), pgx.TxOptions{BeginQuery: begin}
	if !op.asNode {
		options.BeginQuery += "; " + becomeService
	}
	fields := fieldsOf(op.input)
	return func(c echo.Context, _ session.Caller) error {
		input, err := readInput(c)
		if err != nil {
			return err
		}
		checked, err := input.check(fields)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(c.Request().Context(), requestTimeout)
		defer cancel()
		var answer []byte
		err = h.pool.Use(ctx, func(conn *pgx.Conn) error {
			return pgx.BeginTxFunc(ctx, conn, options, func(tx pgx.Tx) error {
				return tx.QueryRow(ctx, statement, database.JSONText(checked)).Scan(&answer)
			})
		})
		if err != nil {
			p := databaseProblem(err, input.given(fields))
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
		return c.JSONBlob(cmp.Or(op.status, http.StatusOK), bridge.ValidText(answer))
	}
}
