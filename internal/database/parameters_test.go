package database_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/database"
	"pgcast/internal/pgtest"
)

// server returns a database, a login whose password is its name, and the port.
func server(t *testing.T) (db *pgtest.DB, login, port string) {
	db = pgtest.Cluster(t, nil)
	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	return db, db.NewRole("app", ""), address.Port()
}

func TestParametersOfLibpqAndPrismaConnect(t *testing.T) {
	t.Parallel()
	_, login, port := server(t)
	at := func(host string) string {
		return fmt.Sprintf("postgres://%s:%[1]s@%s/postgres?", login, net.JoinHostPort(host, port))
	}
	keywords := fmt.Sprintf("user=%s password=%[1]s port=%s dbname=postgres ", login, port)
	for text, name := range map[string]string{
		at("127.0.0.1") + "keepalives=1&keepalives_idle=30&keepalives_interval=10&keepalives_count=5&tcp_user_timeout=9000": "pgcast",
		at("127.0.0.1") + "keepalives=0&gssencmode=disable&load_balance_hosts=random&ssl_min_protocol_version=TLSv1.2":      "pgcast",
		at("127.0.0.1") + "schema=public&connection_limit=5&pool_timeout=2&pgbouncer=true&sslaccept=accept_invalid_certs":   "pgcast",
		at("127.0.0.1") + "fallback_application_name=shop":                                                                  "shop",
		at("127.0.0.1") + "fallback_application_name=shop&application_name=b":                                               "b",
		at("db.invalid") + "hostaddr=127.0.0.1":                                                                             "pgcast",
		at("") + "hostaddr=127.0.0.1":                                                                                       "pgcast",
		keywords + "hostaddr=127.0.0.1":                                                                                     "pgcast",
		keywords + "host=a.invalid,b.invalid hostaddr=127.0.0.1,127.0.0.1":                                                  "pgcast",
	} {
		config, err := database.ParseURL("DATABASE_URL", text)
		require.NoError(t, err, text)
		conn, err := database.Connect(t.Context(), config)
		require.NoError(t, err, text)
		require.Equal(t, name, conn.PgConn().ParameterStatus("application_name"))
		require.NoError(t, conn.Close(t.Context()))
	}
}

func TestNoParameterThatProtectsIsPassedOver(t *testing.T) {
	config, err := database.ParseURL("DATABASE_URL", "postgres://db.invalid/shop?sslmode=prefer&sslaccept=strict&ssl_min_protocol_version=TLSv1.3")
	require.NoError(t, err)
	require.False(t, config.ConnConfig.TLSConfig.InsecureSkipVerify)
	require.EqualValues(t, tls.VersionTLS13, config.ConnConfig.TLSConfig.MinVersion)
	require.Empty(t, config.ConnConfig.Fallbacks)

	for name, value := range map[string]string{
		"gssencmode": "require", "sslcrl": "revoked.pem", "sslaccept": "yes", "keepalives_idle": "soon", "hostaddr": "db", "ssl_min_protocol_version": "3",
		"load_balance_hosts": "yes",
	} {
		_, err := database.ParseURL("DATABASE_URL", "postgres://db.invalid/shop?"+name+"="+value)
		require.ErrorContains(t, err, name)
	}
}

func TestEachNewConnectionReadsThePasswordFile(t *testing.T) {
	t.Parallel()
	db, login, port := server(t)
	file := filepath.Join(t.TempDir(), "pgpass")
	require.NoError(t, os.WriteFile(file, []byte("*:*:*:*:"+login), 0o600))
	config, err := database.ParseURL("DATABASE_URL", fmt.Sprintf("postgres://%s@127.0.0.1:%s/postgres?passfile=%s", login, port, url.PathEscape(file)))
	require.NoError(t, err)
	pool, err := database.NewPool(config, database.PoolOptions{Size: 1})
	require.NoError(t, err)
	defer pool.Close()

	db.Exec("alter role " + login + " password 'next'")
	_, err = database.Connect(t.Context(), config)
	require.ErrorContains(t, err, "password authentication failed")
	require.NoError(t, os.WriteFile(file, []byte("*:*:*:*:next"), 0o600))
	conn, err := database.Connect(t.Context(), config)
	require.NoError(t, err)
	require.NoError(t, conn.Close(t.Context()))
	require.NoError(t, pool.QueryRow(t.Context(), "select 1").Scan(new(int)))
}

func TestHostsAreTriedInRandomOrderOnlyWhenAsked(t *testing.T) {
	// orders returns the sequences in which many connections try the servers. Nothing is dialled.
	orders := func(parameters string) map[string]bool {
		config, err := database.ParseURL("DATABASE_URL", "host=a.invalid,b.invalid "+parameters)
		require.NoError(t, err)
		config.ConnConfig.LookupFunc = func(_ context.Context, host string) ([]string, error) {
			return map[string][]string{"a.invalid": {"127.0.0.1", "127.0.0.2"}, "b.invalid": {"127.0.0.3"}}[host], nil
		}
		var tried []string
		config.ConnConfig.DialFunc = func(_ context.Context, _, address string) (net.Conn, error) {
			if last := address[len("127.0.0."):][:1]; !slices.Contains(tried, last) {
				tried = append(tried, last)
			}
			return nil, errors.New("down")
		}
		seen := map[string]bool{}
		for range 200 {
			tried = nil
			_, err := database.Connect(t.Context(), config)
			require.ErrorContains(t, err, "down")
			seen[strings.Join(tried, "")] = true
		}
		return seen
	}
	require.Equal(t, map[string]bool{"123": true}, orders("load_balance_hosts=disable"))
	require.Equal(t, map[string]bool{"123": true, "213": true, "312": true, "321": true}, orders("load_balance_hosts=random"))
}

func TestAServerIsTriedWithTLSFirstInAnyOrderOfHosts(t *testing.T) {
	config, err := database.ParseURL("DATABASE_URL", "postgres://a.invalid,b.invalid/shop?sslmode=prefer&load_balance_hosts=random")
	require.NoError(t, err)
	for range 50 {
		next := config.ConnConfig.Copy()
		require.NoError(t, config.BeforeConnect(t.Context(), next))
		require.Equal(t, next.Host, next.TLSConfig.ServerName)
		require.Equal(t, next.Host, next.Fallbacks[0].Host)
		require.NotNil(t, next.Fallbacks[1].TLSConfig)
	}
}
