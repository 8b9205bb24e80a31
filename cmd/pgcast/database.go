package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"pgcast/bridge"
	"pgcast/sql"
)

type databaseFlag struct {
	DatabaseURL string `name:"database-url" env:"DATABASE_URL" placeholder:"URL" help:"The database. By default that of a running dev."`
}

func (f databaseFlag) url(dir devDir) (string, error) {
	if f.DatabaseURL != "" {
		return f.DatabaseURL, nil
	}
	if url := dir.running().DatabaseURL; url != "" {
		return url, nil
	}
	return "", errors.New("no database: set DATABASE_URL, or start `pgcast dev` first")
}

type installFlags struct {
	Owner string `placeholder:"ROLE" help:"Role that owns the schema, and so can send and write policies: the one that owns your tables. By default whoever installs."`
	Adopt bool   `env:"-" help:"Take over from self-hosted Supabase: rename its realtime schema to realtime_supabase and carry its policies over. Deletes nothing."`
}

type migrateCommand struct {
	Database databaseFlag `embed:""`
	Install  installFlags `embed:""`
}

func (c *migrateCommand) Run(ctx context.Context, dir devDir) error {
	url, err := c.Database.url(dir)
	if err != nil {
		return err
	}
	if err := c.Install.apply(ctx, url); err != nil {
		return err
	}
	fmt.Println("The realtime schema is up to date.")
	return nil
}

func install(ctx context.Context, url, owner string) error {
	return installFlags{Owner: owner}.apply(ctx, url)
}

func (f installFlags) apply(ctx context.Context, url string) error {
	config, err := bridge.ParseURL("DATABASE_URL", url)
	if err != nil {
		return err
	}
	run := sql.Install
	if f.Adopt {
		run = sql.Adopt
	}
	notices, err := run(ctx, config.ConnConfig, f.Owner)
	for _, notice := range notices {
		printNotice(notice)
	}
	return err
}

type sqlCommand struct {
	Install   installFlags `embed:""`
	Uninstall bool         `env:"-" help:"Print the removal instead."`
}

func (c *sqlCommand) Run() error {
	script := sql.Script(c.Install.Owner)
	switch {
	case c.Uninstall && c.Install.Adopt:
		return errors.New("--adopt and --uninstall cannot be used together")
	case c.Uninstall:
		script = sql.UninstallScript()
	case c.Install.Adopt:
		script = sql.AdoptScript(c.Install.Owner)
	}
	_, err := fmt.Print(script)
	return err
}

type execCommand struct {
	Database databaseFlag `embed:""`
	SQL      string       `arg:"" name:"sql" optional:"" help:"Statements, run as one transaction. Without them, or with -, standard input is read."`
}

func (c *execCommand) Run(ctx context.Context, dir devDir) error {
	url, err := c.Database.url(dir)
	if err != nil {
		return err
	}
	config, err := bridge.ParseURL("DATABASE_URL", url)
	if err != nil {
		return err
	}
	if cmp.Or(c.SQL, "-") == "-" {
		if c.SQL, err = readInput(); err != nil {
			return err
		}
	}

	connection := &config.ConnConfig.Config
	connection.RuntimeParams["client_encoding"] = "UTF8"
	connection.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { printNotice(notice) }
	// If Ctrl-C only closed the connection, Postgres would go on and commit.
	connection.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: 5 * time.Second}
	}
	conn, err := pgconn.ConnectConfig(ctx, connection)
	if err != nil {
		return fmt.Errorf("connect to the database: %w", err)
	}
	defer conn.Close(ctx)
	results := conn.Exec(ctx, c.SQL)
	for results.NextResult() {
		printResult(results.ResultReader())
	}
	if err := results.Close(); err != nil {
		return err
	}
	if conn.TxStatus() != 'I' {
		return errors.New("the transaction was left open, so it is rolled back: end with COMMIT")
	}
	return nil
}

// readInput follows a byte order mark, which Windows programs write.
func readInput() (string, error) {
	text, err := io.ReadAll(transform.NewReader(os.Stdin, unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return "", fmt.Errorf("read standard input: %w", err)
	}
	if before, _, found := strings.Cut(string(text), "\x00"); found {
		return "", fmt.Errorf("line %d of standard input has a NUL, which SQL cannot hold: remove it, or save the file as UTF-8",
			strings.Count(before, "\n")+1)
	}
	return string(text), nil
}

// printResult leaves a failure to the reader of all results, which reports it too.
func printResult(result *pgconn.ResultReader) {
	const voidType = 2278
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fields := result.FieldDescriptions()
	hasValues := len(fields) > 1 || (len(fields) == 1 && fields[0].DataTypeOID != voidType)
	cells := make([]string, len(fields))
	for rows := 0; hasValues && result.NextRow(); rows++ {
		if rows == 0 {
			for i, field := range fields {
				cells[i] = field.Name
			}
			fmt.Fprintln(table, strings.Join(cells, "\t"))
		}
		for i, value := range result.Values() {
			if cells[i] = string(value); value == nil {
				cells[i] = "NULL"
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush()
	if tag, err := result.Close(); err == nil && (!hasValues || tag.RowsAffected() == 0) {
		fmt.Println(tag)
	}
}
