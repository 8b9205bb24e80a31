package main

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/internal/database"
)

// A command works on the database and server that it is given, or else on those of a running dev.

type databaseFlag struct {
	DatabaseURL string `name:"database-url" env:"DATABASE_URL" placeholder:"URL" help:"The database. By default that of a running dev."`
}

func (f databaseFlag) url(dev devState) string { return cmp.Or(f.DatabaseURL, dev.DatabaseURL) }

// config returns the settings for a short command. With load_balance_hosts=random, the hosts are shuffled here, once.
func (f databaseFlag) config(ctx context.Context, dev devState) (*pgxpool.Config, error) {
	if f.url(dev) == "" {
		return nil, errors.New("no database: set DATABASE_URL, or start `pgcast dev` first")
	}
	config, err := database.ParseURL("DATABASE_URL", f.url(dev))
	if err != nil {
		return nil, err
	}
	return config, config.BeforeConnect(ctx, config.ConnConfig)
}

// dev returns the running dev unless the database is another one, for which its keys and address would be wrong.
func (f databaseFlag) dev(dir devDir) devState {
	if dev := dir.running(); f.DatabaseURL == "" || f.DatabaseURL == dev.DatabaseURL {
		return dev
	}
	return devState{}
}

type serverFlags struct {
	Addr    string `placeholder:"HOST:PORT" help:"The server's address or URL. By default that of a running dev, or else 127.0.0.1:4000."`
	TLSCert string `name:"tls-cert" hidden:""`
}

func (f serverFlags) url(dev devState) string {
	if f.Addr == "" && dev.URL != "" {
		return dev.URL
	}
	return serverURL(cmp.Or(f.Addr, "127.0.0.1:4000"), f.TLSCert)
}

// devKey returns dev's secret key only if the server is dev's, so that it is sent to no other.
func (f serverFlags) devKey(dev devState) string {
	if f.url(dev) == dev.URL {
		return dev.SecretKey
	}
	return ""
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
