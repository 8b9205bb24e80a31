package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"github.com/jackc/pgx/v5/pgconn"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"pgcast/cmd/pgcast/diagnose"
)

// readInput reads standard input, and decodes it by its byte order mark if it has one, as on Windows. Ctrl-C ends the wait.
func readInput(ctx context.Context) (string, error) {
	var text []byte
	read := make(chan error, 1)
	// A read of a terminal cannot be cancelled, so this one may last until the process ends.
	go func() {
		var err error
		text, err = io.ReadAll(transform.NewReader(os.Stdin, textunicode.BOMOverride(transform.Nop)))
		read <- err
	}()
	select {
	case <-ctx.Done():
		return "", context.Cause(ctx)
	case err := <-read:
		if err != nil {
			return "", fmt.Errorf("read standard input: %w", err)
		}
	}
	if before, _, found := strings.Cut(string(text), "\x00"); found {
		return "", fmt.Errorf("line %d of standard input has a NUL, which SQL cannot hold: remove it, or save the file as UTF-8",
			strings.Count(before, "\n")+1)
	}
	return string(text), nil
}

// describe adds what Postgres says beyond an error's first line, or how to mend a connection.
func describe(err error) string {
	if failure, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		finding := diagnose.ConnectionFailure(failure)
		return finding.Summary + details("", finding.Fix)
	}
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return err.Error() + details(failure.Detail, failure.Hint)
	}
	return err.Error()
}

func printNotice(notice *pgconn.Notice) {
	fmt.Fprintf(os.Stderr, "%s: %s%s\n", notice.Severity, notice.Message, details(notice.Detail, notice.Hint))
}

func details(detail, hint string) (text string) {
	if detail != "" {
		text += "\nDETAIL: " + detail
	}
	if hint != "" {
		text += "\nHINT: " + hint
	}
	return text
}

// printable keeps a sender's text from controlling the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
