package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sync/errgroup"

	"pgcast/bridge"
)

type tailCommand struct {
	Topic     string      `arg:"" help:"The topic's name."`
	Server    serverFlags `embed:""`
	Public    bool        `env:"-" xor:"side" help:"Only the public topic of that name."`
	Private   bool        `env:"-" xor:"side" help:"Only the private topic of that name."`
	Token     string      `env:"-" help:"A token or key to watch with. By default the secret key."`
	SecretKey string      `help:"The secret key. By default that of a running dev."`
}

// errRefused is a refusal that trying again would not change.
var errRefused = errors.New("refused")

// Run watches both sides unless told otherwise: mixing them up is the usual reason for a missing message.
func (c *tailCommand) Run(ctx context.Context, dir devDir) error {
	dev := dir.running()
	base := c.Server.url(dev)
	credential := cmp.Or(c.Token, c.SecretKey)
	if credential == "" && base == (serverFlags{}).url(dev) {
		credential = dev.SecretKey
	}
	if credential == "" {
		return errors.New("no key: set PGCAST_SECRET_KEY or --token, or start `pgcast dev` first")
	}

	var watchers []*watcher
	for side, unwanted := range map[string]bool{"private": c.Public, "public": c.Private} {
		if !unwanted {
			address := fmt.Sprintf("%s/realtime/v1/sse/%s?private=%t", base, url.PathEscape(c.Topic), side == "private")
			watchers = append(watchers, &watcher{side: side, url: address, credential: credential})
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	var opened []string
	var failures []error
	for _, w := range watchers {
		response, err := w.open(ctx)
		if err != nil {
			failures = append(failures, fmt.Errorf("%s topic: %w", w.side, err))
			continue
		}
		opened = append(opened, w.side)
		group.Go(func() error { return w.follow(ctx, response) })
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

// watcher follows one event stream, and resumes it after an interruption.
type watcher struct {
	side, url, credential string
	lastID                string
}

func (w *watcher) open(ctx context.Context) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, w.url, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Apikey", strings.TrimSpace(w.credential))
	request.Header.Set("Last-Event-ID", w.lastID)
	response, err := http.DefaultClient.Do(request)
	if err != nil || response.StatusCode == http.StatusOK {
		return response, err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusInternalServerError {
		return nil, errors.New(response.Status)
	}
	return nil, fmt.Errorf("%w: %s", errRefused, shortBody(response))
}

func (w *watcher) follow(ctx context.Context, response *http.Response) error {
	w.print(response)
	for bridge.Sleep(ctx, time.Second) {
		response, err := w.open(ctx)
		if err == nil {
			w.print(response)
		} else if errors.Is(err, errRefused) {
			return err
		}
	}
	return nil
}

func (w *watcher) print(response *http.Response) {
	defer response.Body.Close()
	lines := bufio.NewReader(response.Body)
	fields := map[string]string{}
	for {
		line, err := lines.ReadString('\n')
		if err != nil {
			return
		}
		if line != "\n" {
			name, value, _ := strings.Cut(line[:len(line)-1], ": ")
			fields[name] = value
			continue
		}
		w.lastID = cmp.Or(fields["id"], w.lastID)
		if data, ok := fields["data"]; ok {
			fmt.Println(printable(fmt.Sprintf("%s %-7s %s %s", time.Now().Format("15:04:05.000"), w.side, fields["event"], data)))
		}
		clear(fields)
	}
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
