package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"time"

	"pgcast/internal/eventstream"
)

type healthCommand struct {
	Server serverFlags `embed:""`
}

func (c *healthCommand) Run(ctx context.Context, dir devDir) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.Server.url(dir.running())+"/readyz", nil)
	if err != nil {
		return err
	}
	// Nothing secret is sent, and a certificate rarely names the loopback address.
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("not ready: %w", eventstream.ErrorOf(response))
	}
	_, err = fmt.Println("ok")
	return err
}
