package database

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"hash/maphash"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// pgx sends every parameter that it does not know to the server as a setting, which then refuses the
// connection. This file deals with those that libpq or Prisma would have kept to themselves.

// ignoredParameters tune what a node decides for itself. It gives each query a time limit.
var ignoredParameters = []string{
	"tcp_user_timeout", "sslcompression", "gsslib", "gssdelegation",
	// These are Prisma's.
	"schema", "connection_limit", "pool_timeout", "socket_timeout", "pgbouncer", "statement_cache_size",
	"max_connection_lifetime", "max_idle_connection_lifetime",
}

// unsupportedParameters ask for a protection or a credential that pgx lacks, so they must not be passed over.
var unsupportedParameters = []string{"sslcrl", "sslcrldir", "requirepeer", "sslidentity", "oauth_issuer"}

var tlsVersions = map[string]uint16{"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13}

// impliedParameters returns the pairs of keyword and value that pgx needs in order to do what the string asks for.
func impliedParameters(config *pgconn.Config) (implied [][2]string) {
	addresses, hosts := config.RuntimeParams["hostaddr"], hostsOf(config)
	// hostaddr replaces a default host.
	if addresses != "" && len(hosts) == 1 && (strings.HasPrefix(hosts[0], "/") || hosts[0] == "localhost" && strings.Contains(addresses, ",")) {
		implied = append(implied, [2]string{"host", addresses})
	}
	if config.RuntimeParams["sslaccept"] == "strict" {
		implied = append(implied, [2]string{"sslmode", "verify-full"})
	}
	return implied
}

// applyParameters carries out the client's parameters, and removes them from the settings for the server. Its errors quote no value.
func applyParameters(pool *pgxpool.Config) error {
	config := &pool.ConnConfig.Config
	take := func(name string) string {
		defer delete(config.RuntimeParams, name)
		return config.RuntimeParams[name]
	}
	for _, name := range ignoredParameters {
		take(name)
	}
	for _, name := range unsupportedParameters {
		if take(name) != "" {
			return fmt.Errorf("%s is not supported", name)
		}
	}
	if !slices.Contains([]string{"", "disable", "prefer"}, take("gssencmode")) {
		return errors.New("gssencmode must be disable or prefer, since GSS encryption is not supported")
	}
	if !slices.Contains([]string{"", "strict", "accept_invalid_certs"}, take("sslaccept")) {
		return errors.New("sslaccept must be strict or accept_invalid_certs")
	}
	switch take("load_balance_hosts") {
	case "", "disable":
	case "random":
		pool.BeforeConnect = shuffleServers
	default:
		return errors.New("load_balance_hosts must be disable or random")
	}
	if name := take("fallback_application_name"); name != "" && config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = name
	}
	return errors.Join(applyKeepalives(config, take), applyHostAddresses(config, take("hostaddr")), applyTLSVersions(config, take))
}

func applyKeepalives(config *pgconn.Config, take func(string) string) (err error) {
	given := false
	number := func(name string, otherwise int) int {
		text := take(name)
		if text == "" {
			return otherwise
		}
		given = true
		value, problem := strconv.ParseUint(text, 10, 31)
		if problem != nil {
			err = fmt.Errorf("%s must be a whole number", name)
		}
		return int(value)
	}
	dialer := &net.Dialer{Timeout: config.ConnectTimeout, KeepAlive: -1, KeepAliveConfig: net.KeepAliveConfig{
		Enable:   number("keepalives", 1) != 0,
		Idle:     time.Duration(number("keepalives_idle", 0)) * time.Second,
		Interval: time.Duration(number("keepalives_interval", 0)) * time.Second,
		Count:    number("keepalives_count", 0),
	}}
	if given {
		config.DialFunc = dialer.DialContext
	}
	return err
}

// applyHostAddresses replaces the lookup of each host. The name still serves for the certificate and the password file.
func applyHostAddresses(config *pgconn.Config, list string) error {
	if list == "" {
		return nil
	}
	hosts, addresses := hostsOf(config), strings.Split(list, ",")
	if len(hosts) != len(addresses) {
		return errors.New("hostaddr must have one address for each host")
	}
	addressesOf := map[string][]string{}
	for i, address := range addresses {
		if _, err := netip.ParseAddr(address); err == nil {
			addressesOf[hosts[i]] = append(addressesOf[hosts[i]], address)
		} else if address != "" {
			return errors.New("hostaddr must have numeric addresses")
		}
	}
	lookUp := config.LookupFunc
	config.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		if known := addressesOf[host]; known != nil {
			return known, nil
		}
		return lookUp(ctx, host)
	}
	return nil
}

func applyTLSVersions(config *pgconn.Config, take func(string) string) error {
	lowest, knowsLowest := tlsVersions[strings.ToLower(take("ssl_min_protocol_version"))]
	highest, knowsHighest := tlsVersions[strings.ToLower(take("ssl_max_protocol_version"))]
	if !knowsLowest || !knowsHighest {
		return errors.New("ssl_min_protocol_version and ssl_max_protocol_version must be like TLSv1.3")
	}
	for _, target := range targetsOf(config) {
		if target.TLSConfig != nil {
			target.TLSConfig.MinVersion, target.TLSConfig.MaxVersion = lowest, highest
		}
	}
	return nil
}

// shuffleServers puts the servers, and the addresses of each, in random order. Each server's attempts with and without TLS keep theirs.
func shuffleServers(_ context.Context, config *pgx.ConnConfig) error {
	seed, targets, lookUp := maphash.MakeSeed(), targetsOf(&config.Config), config.LookupFunc
	// A hash with a new seed gives each name a random rank.
	rank := func(server string) uint64 { return maphash.String(seed, server) }
	slices.SortStableFunc(targets, func(a, b *pgconn.FallbackConfig) int {
		return cmp.Compare(rank(fmt.Sprint(a.Host, a.Port)), rank(fmt.Sprint(b.Host, b.Port)))
	})
	config.Host, config.Port, config.TLSConfig, config.Fallbacks = targets[0].Host, targets[0].Port, targets[0].TLSConfig, targets[1:]
	config.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		addresses, err := lookUp(ctx, host)
		return slices.SortedFunc(slices.Values(addresses), func(a, b string) int { return cmp.Compare(rank(a), rank(b)) }), err
	}
	return nil
}

// targetsOf lists the attempts that pgx makes to connect.
func targetsOf(config *pgconn.Config) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
}

// hostsOf gives the host of each server. It leaves out the attempts that only try the same one without TLS.
func hostsOf(config *pgconn.Config) (hosts []string) {
	sameServer := func(a, b *pgconn.FallbackConfig) bool { return a.Host == b.Host && a.Port == b.Port }
	for _, target := range slices.CompactFunc(targetsOf(config), sameServer) {
		hosts = append(hosts, target.Host)
	}
	return hosts
}
