package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/labstack/echo/v4"

	"pgcast/server/session"
)

// problem is the body of every error.
type problem struct {
	Status int    `json:"-"`
	Code   string `json:"code"`
	Text   string `json:"error"`
	Hint   string `json:"hint,omitempty"`
	// Field names the input that is at fault, if one is.
	Field string `json:"field,omitempty"`
}

func (p *problem) Error() string { return p.Code + ": " + p.Text }

func (p *problem) send(c echo.Context) error { return c.JSON(p.Status, p) }

func invalid(format string, args ...any) *problem {
	return &problem{Status: http.StatusUnprocessableEntity, Code: "InvalidRequest", Text: fmt.Sprintf(format, args...)}
}

// invalidField makes a sentence that starts with the field's name.
func invalidField(name, format string, args ...any) *problem {
	p := invalid(name+" "+format, args...)
	p.Field = name
	return p
}

// refused passes on what the session layer would tell a client.
func refused(err error) *problem {
	refusal := session.AsRefusal(err)
	return &problem{Status: refusal.Status, Code: refusal.Code, Text: refusal.Text}
}

// statusOf maps a SQLSTATE, or else its class, to an HTTP status.
var statusOf = map[string]int{
	"22": http.StatusUnprocessableEntity, "23": http.StatusUnprocessableEntity, "54": http.StatusUnprocessableEntity,
	"42602": http.StatusUnprocessableEntity, "42601": http.StatusUnprocessableEntity,
	"23505": http.StatusConflict, "55000": http.StatusConflict,
	"P0002": http.StatusNotFound, "42P01": http.StatusNotFound, "42704": http.StatusNotFound, "3F000": http.StatusNotFound,
	"08": http.StatusServiceUnavailable, "40": http.StatusServiceUnavailable, "53": http.StatusServiceUnavailable,
	"57": http.StatusServiceUnavailable, "55P03": http.StatusServiceUnavailable,
}

var hintOf = map[string]string{
	"55P03": "Nothing was changed. Try again.",
	"57014": "Nothing was changed. Ask for less, or call the SQL function in psql, which has no such time limit.",
}

// constraintText puts each of the schema's constraints in a sentence that starts with its field.
var constraintText = map[string]string{
	"channel_pattern_is_unique":                  "pattern is already used by another channel",
	"access_is_policies_subscribe_or_publish":    "access must be policies, subscribe or publish",
	"max_payload_bytes_is_from_1_to_3000000":     "max_payload_bytes must be from 1 to 3,000,000",
	"retention_is_at_least_10_minutes":           "retention must be at least 10 minutes",
	"retention_is_at_most_100_years":             "retention must be at most 100 years",
	"webhook_retention_is_at_least_an_hour":      "webhook_retention must be at least an hour",
	"webhook_retention_is_at_most_100_years":     "webhook_retention must be at most 100 years",
	"webhook_log_retention_is_not_negative":      "webhook_log_retention must not be negative",
	"webhook_log_retention_is_at_most_100_years": "webhook_log_retention must be at most 100 years",
}

// subjectOfError matches how the SQL package's errors start, as in "the webhook's URL is missing", and captures the argument.
var subjectOfError = regexp.MustCompile(`^the (?:webhook's |channel )?(\w+) `)

// argumentFields are the fields that an argument may have come from, where their names differ.
var argumentFields = map[string][]string{"pattern": {"channel"}, "header": {"headers", "header_changes"}, "headers": {"header_changes"}}

// reword says what a database error means for the fields of a request. It never uses the error's detail, which may quote a row.
func reword(failure *pgconn.PgError, given map[string]field) (text, fieldName string) {
	if text, known := constraintText[failure.ConstraintName]; known {
		return text, strings.Fields(text)[0]
	}
	if subject := subjectOfError.FindStringSubmatch(failure.Message); subject != nil {
		argument := strings.ToLower(subject[1])
		for _, name := range append([]string{argument}, argumentFields[argument]...) {
			if _, ok := given[name]; ok {
				return "T" + failure.Message[1:], name
			}
		}
	}
	switch failure.Code {
	case "22P05", "22021":
		return "The request has a character that the database cannot store, such as \\u0000", ""
	case "22007", "22008", "22015": // The syntax has been checked, so a duration repeats a unit or overflows.
		for _, name := range slices.Sorted(maps.Keys(given)) {
			if given[name].sqlType == "interval" {
				return name + " is too long, or has a unit twice", name
			}
		}
	case "55P03":
		return "Another transaction has locked what this request needs", ""
	case "57014":
		return "The database took too long", ""
	}
	return failure.Message, failure.ColumnName
}

// databaseProblem describes the failure of a statement that ran with the given fields.
func databaseProblem(err error, given map[string]field) *problem {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		p := &problem{
			Status: cmp.Or(statusOf[failure.Code], statusOf[failure.Code[:2]], http.StatusInternalServerError),
			Code:   failure.Code, Hint: cmp.Or(failure.Hint, hintOf[failure.Code]),
		}
		p.Text, p.Field = reword(failure, given)
		return p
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
