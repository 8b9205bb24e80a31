package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"pgcast/internal/eventstream"
	"pgcast/internal/wait"
)

type tailCommand struct {
	Topic     string      `arg:"" help:"The topic's name."`
	Server    serverFlags `embed:""`
	Public    bool        `env:"-" xor:"side" help:"Only the public topic of that name."`
	Private   bool        `env:"-" xor:"side" help:"Only the private topic of that name."`
	Token     string      `env:"-" help:"A token or key to watch with. By default the secret key."`
	SecretKey string      `help:"The secret key. By default that of a running dev."`
}

// Run watches both the public and the private topic unless told otherwise: mixing them up is the usual reason for a missing message.
func (c *tailCommand) Run(ctx context.Context, dir devDir) error {
	dev := dir.running()
	credential := cmp.Or(c.Token, c.SecretKey, c.Server.devKey(dev))
	if credential == "" {
		return errors.New("no key: set PGCAST_SECRET_KEY or --token, or start `pgcast dev` first")
	}

	group, ctx := errgroup.WithContext(ctx)
	var opened []string
	var failures []error
	for _, private := range []bool{true, false} {
		if (private && c.Public) || (!private && c.Private) {
			continue
		}
		stream, err := eventstream.Subscription{Server: c.Server.url(dev), Credential: credential, Topic: c.Topic, Private: private}.Open(ctx)
		if err != nil {
			failures = append(failures, fmt.Errorf("%s topic: %w", visibility(private), err))
			continue
		}
		opened = append(opened, visibility(private))
		group.Go(func() error { return follow(ctx, stream) })
	}
	if len(opened) == 0 {
		return failures[0]
	}
	for _, err := range failures {
		fmt.Fprintln(os.Stderr, "Not watching the", err)
	}
	fmt.Fprintf(os.Stderr, "Watching %q (%s). Ctrl-C stops.\n", c.Topic, strings.Join(opened, " and "))
	return group.Wait()
}

func visibility(private bool) string {
	if private {
		return "private"
	}
	return "public"
}

// follow prints a stream, and resumes it after an interruption.
func follow(ctx context.Context, stream *eventstream.Stream) (err error) {
	side := visibility(stream.Subscription().Private)
	for stream != nil {
		for event, err := stream.Next(); err == nil; event, err = stream.Next() {
			fmt.Println(printable(fmt.Sprintf("%s %-7s %s %s", time.Now().Format("15:04:05.000"), side, event.Name, event.Data)))
		}
		_ = stream.Close()
		if ctx.Err() == nil {
			fmt.Fprintf(os.Stderr, "Lost the %s topic; trying again every second.\n", side)
		}
		stream, err = reopen(ctx, stream.Subscription())
	}
	return err
}

// reopen returns no stream after a refusal, or once ctx has ended.
func reopen(ctx context.Context, subscription eventstream.Subscription) (*eventstream.Stream, error) {
	for wait.Sleep(ctx, time.Second) {
		stream, err := subscription.Open(ctx)
		if refusal, ok := errors.AsType[*eventstream.StatusError](err); err == nil || (ok && !refusal.Temporary()) {
			return stream, err
		}
	}
	return nil, nil
}
