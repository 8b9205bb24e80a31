package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"pgcast/server/session"
)

// problem is the body of every error.
type problem struct {
	Status int    `json:"-"`
	Code   string `json:"code"`
	Text   string `json:"error"`
	Hint   string `json:"hint,omitempty"`
}

func (p *problem) Error() string { return p.Code + ": " + p.Text }

func invalid(format string, args ...any) *problem {
	return &problem{Status: http.StatusUnprocessableEntity, Code: "InvalidRequest", Text: fmt.Sprintf(format, args...)}
}

// refused passes on what the session layer would tell a client.
func refused(err error) *problem {
	refusal := session.AsRefusal(err)
	return &problem{Status: refusal.Status, Code: refusal.Code, Text: refusal.Text}
}

// statusOf goes by SQLSTATE, or else by its class.
var statusOf = map[string]int{
	"22": http.StatusUnprocessableEntity, "23": http.StatusUnprocessableEntity, "54": http.StatusUnprocessableEntity,
	"42602": http.StatusUnprocessableEntity, "42601": http.StatusUnprocessableEntity,
	"23505": http.StatusConflict, "55000": http.StatusConflict,
	"P0002": http.StatusNotFound, "42P01": http.StatusNotFound, "42704": http.StatusNotFound, "3F000": http.StatusNotFound,
	"08": http.StatusServiceUnavailable, "40": http.StatusServiceUnavailable, "53": http.StatusServiceUnavailable,
	"57": http.StatusServiceUnavailable, "55P03": http.StatusServiceUnavailable,
}

var hintOf = map[string]string{
	"57014": "Nothing was changed. Ask for less, or call the SQL function in psql, which has no such time limit.",
}

// databaseProblem gives an administrator the words that psql would show, less the detail, which may quote a row.
func databaseProblem(err error) *problem {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		status := cmp.Or(statusOf[failure.Code], statusOf[failure.Code[:2]], http.StatusInternalServerError)
		return &problem{Status: status, Code: failure.Code, Text: failure.Message, Hint: cmp.Or(failure.Hint, hintOf[failure.Code])}
	}
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return &problem{Status: http.StatusNotFound, Code: "NotFound", Text: "It does not exist, or no longer does"}
	case errors.Is(err, context.DeadlineExceeded):
		return refused(err)
	default:
		return &problem{Status: http.StatusServiceUnavailable, Code: "DatabaseUnavailable", Text: "The database cannot be reached"}
	}
}
