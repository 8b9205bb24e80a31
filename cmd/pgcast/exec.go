package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgproto3"
)

type execCommand struct {
	Database databaseFlag `embed:""`
	SQL      string       `arg:"" name:"sql" optional:"" help:"Statements, run as one transaction. Without them, or with -, standard input is read."`
}

func (c *execCommand) Run(ctx context.Context, dir devDir) error {
	config, err := c.Database.config(ctx, dir.running())
	if err != nil {
		return err
	}
	if cmp.Or(c.SQL, "-") == "-" {
		if c.SQL, err = readInput(ctx); err != nil {
			return err
		}
	}

	config.ConnConfig.RuntimeParams["client_encoding"] = "UTF8"
	config.ConnConfig.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { printNotice(notice) }
	conn, err := pgconn.ConnectConfig(ctx, &config.ConnConfig.Config)
	if err != nil {
		return fmt.Errorf("connect to the database: %w", err)
	}
	defer conn.Close(ctx)

	// If Ctrl-C only closed the connection, Postgres would go on and commit.
	canceller := ctxwatch.NewContextWatcher(&pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: 5 * time.Second})
	canceller.Watch(ctx)
	defer canceller.Unwatch()
	if err := runScript(context.WithoutCancel(ctx), conn, c.SQL); err != nil {
		return withLine(err, c.SQL)
	}
	if conn.TxStatus() != 'I' {
		return errors.New("the transaction was left open, so it is rolled back: end with COMMIT")
	}
	return nil
}

// runScript reads the protocol's messages itself, since pgconn's Exec passes over those of COPY.
func runScript(ctx context.Context, conn *pgconn.PgConn, script string) (failure error) {
	var rows resultTable
	conn.Frontend().Send(&pgproto3.Query{String: script})
	for {
		if err := conn.Frontend().Flush(); err != nil {
			return err
		}
		message, err := conn.ReceiveMessage(ctx)
		if err != nil {
			return err
		}
		switch message := message.(type) {
		case *pgproto3.RowDescription:
			rows = newResultTable(message.Fields)
		case *pgproto3.DataRow:
			rows.add(message.Values)
		case *pgproto3.CopyData:
			rows.copied = true
			_, _ = os.Stdout.Write(message.Data)
		case *pgproto3.CopyInResponse:
			conn.Frontend().Send(&pgproto3.CopyFail{Message: `pgcast exec has no rows to give it; use INSERT, or psql's \copy`})
		case *pgproto3.CommandComplete:
			rows.print(string(message.CommandTag))
			rows = resultTable{}
		case *pgproto3.ErrorResponse:
			failure = pgconn.ErrorResponseToPgError(message)
		case *pgproto3.ReadyForQuery:
			return failure
		}
	}
}

// withLine says where in a script of several lines Postgres stopped, if it tells.
func withLine(err error, script string) error {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || failure.Position == 0 || !strings.Contains(strings.TrimSpace(script), "\n") {
		return err
	}
	return fmt.Errorf("line %d: %w", strings.Count(fmt.Sprintf("%.*s", failure.Position-1, script), "\n")+1, err)
}

// resultTable lines up one statement's rows. Its header is nil for the result of a void function, which is not printed.
type resultTable struct {
	header  []string
	columns *tabwriter.Writer
	// copied is set once COPY has printed rows of its own.
	copied bool
}

func newResultTable(fields []pgproto3.FieldDescription) (table resultTable) {
	const voidType = 2278
	if len(fields) == 1 && fields[0].DataTypeOID == voidType {
		return table
	}
	for _, field := range fields {
		table.header = append(table.header, string(field.Name))
	}
	return table
}

func (t *resultTable) add(values [][]byte) {
	if t.header == nil {
		return
	}
	if t.columns == nil {
		t.columns = tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(t.columns, strings.Join(t.header, "\t"))
	}
	cells := make([]string, len(values))
	for i, value := range values {
		if cells[i] = string(value); value == nil {
			cells[i] = "NULL"
		}
	}
	fmt.Fprintln(t.columns, strings.Join(cells, "\t"))
}

// print ends the rows, or gives the statement's tag in their place.
func (t *resultTable) print(tag string) {
	if t.columns != nil {
		_ = t.columns.Flush()
	} else if !t.copied {
		fmt.Println(tag)
	}
}
