package main

import (
	"context"
	"errors"
	"fmt"

	"pgcast/sql"
)

type installFlags struct {
	Owner string `placeholder:"ROLE" help:"Role that owns the schema, and so can send and write policies: the one that owns your tables. By default whoever installs."`
	Adopt bool   `env:"-" help:"Take over from self-hosted Supabase: rename its realtime schema to realtime_supabase and carry its policies over. Deletes nothing."`
}

type migrateCommand struct {
	Database databaseFlag `embed:""`
	Install  installFlags `embed:""`
}

func (c *migrateCommand) Run(ctx context.Context, dir devDir) error {
	if err := c.Install.apply(ctx, c.Database, dir.running()); err != nil {
		return err
	}
	fmt.Println("The realtime schema is up to date.")
	return nil
}

func (f installFlags) apply(ctx context.Context, database databaseFlag, dev devState) error {
	config, err := database.config(dev)
	if err != nil {
		return err
	}
	run := sql.Install
	if f.Adopt {
		run = sql.Adopt
	}
	notices, err := run(ctx, config, f.Owner)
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
