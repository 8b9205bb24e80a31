package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

const defaultAddr = "127.0.0.1:4000"

type serverFlags struct {
	Addr    string `placeholder:"HOST:PORT" help:"The server's address or URL. By default that of a running dev, or else 127.0.0.1:4000."`
	TLSCert string `name:"tls-cert" hidden:""`
}

func (f serverFlags) url(dev devState) string {
	return serverURL(cmp.Or(f.Addr, dev.Addr, defaultAddr), f.TLSCert)
}

// serverURL turns the settings that a server listens with into the URL that reaches it.
func serverURL(addr, tlsCert string) string {
	if strings.Contains(addr, "://") {
		return strings.TrimSuffix(addr, "/")
	}
	if host, port, err := net.SplitHostPort(addr); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		addr = net.JoinHostPort("127.0.0.1", port)
	}
	if tlsCert != "" {
		return "https://" + addr
	}
	return "http://" + addr
}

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
		return fmt.Errorf("not ready: %s", shortBody(response))
	}
	_, err = fmt.Println("ok")
	return err
}

func shortBody(response *http.Response) string {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 4096))
	return cmp.Or(strings.TrimSpace(string(body)), response.Status)
}
