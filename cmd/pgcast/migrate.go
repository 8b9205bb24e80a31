package main

import (
	"context"
	"errors"
	"fmt"

	"pgcast/sql"
)

type migrateCommand struct {
	Database databaseFlag `embed:""`
	Install  sql.Options  `embed:""`
}

func (c *migrateCommand) Run(ctx context.Context, dir devDir) error {
	if err := install(ctx, c.Install, c.Database, dir.running()); err != nil {
		return err
	}
	fmt.Println("The realtime schema is up to date.")
	return nil
}

func install(ctx context.Context, options sql.Options, database databaseFlag, dev devState) error {
	config, err := database.config(ctx, dev)
	if err != nil {
		return err
	}
	notices, err := sql.Install(ctx, config.ConnConfig, options)
	for _, notice := range notices {
		printNotice(notice)
	}
	return err
}

type sqlCommand struct {
	Install   sql.Options `embed:""`
	Uninstall bool        `env:"-" help:"Print the removal instead."`
}

func (c *sqlCommand) Run() error {
	script := sql.Script(c.Install)
	if c.Uninstall {
		if c.Install.Adopt {
			return errors.New("--adopt and --uninstall cannot be used together")
		}
		script = sql.UninstallScript()
	}
	_, err := fmt.Print(script)
	return err
}
