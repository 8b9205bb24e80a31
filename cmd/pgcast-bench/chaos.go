package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"pgcast/cmd/pgcast-bench/chaos"
)

type chaosCommand struct {
	Config chaos.Config `embed:""`
}

func (c *chaosCommand) Run(ctx context.Context) error {
	report, err := chaos.Run(ctx, c.Config, os.Stderr)
	if report != nil {
		fmt.Print(report)
	}
	if err == nil && !report.Passed() {
		return errors.New("the check failed")
	}
	return err
}
