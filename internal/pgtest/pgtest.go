// Package pgtest gives each test a real database of its own.
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"pgcast/internal/database"
	"pgcast/internal/localpg"
	"pgcast/sql"
)

// Patience is how long a test waits for something that should happen at once.
// The race detector makes the same work take several times as long.
var Patience = map[bool]time.Duration{false: 30 * time.Second, true: 90 * time.Second}[Racing()]

// Racing reports whether the tests were built with the race detector.
func Racing() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

const template = "installed"

var (
	names   atomic.Int64
	running *localpg.Server
	// shared is started by the first test that needs it.
	shared = sync.OnceValues(func() (*localpg.Server, error) {
		var err error
		if running, err = start(nil); err != nil {
			return nil, err
		}
		if err := execOnce(running.URL("postgres"), "create database "+template); err != nil {
			return nil, err
		}
		return running, install(running.URL(template))
	})
)

// Main runs a package's tests and stops the server that they share.
func Main(m *testing.M) int {
	code := m.Run()
	if running != nil {
		if err := running.Stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			return 1
		}
	}
	return code
}

var baseSettings = map[string]string{"fsync": "off", "max_connections": "300", "shared_buffers": "64MB"}

func start(extra map[string]string) (*localpg.Server, error) {
	settings := maps.Clone(baseSettings)
	maps.Copy(settings, extra)
	return localpg.Start(context.Background(), localpg.Options{Settings: settings})
}

func install(url string) error {
	config, err := pgx.ParseConfig(url)
	if err == nil {
		_, err = sql.Install(context.Background(), config, sql.Options{})
	}
	return err
}

func execOnce(url, statement string) error {
	conn, err := pgx.Connect(context.Background(), url)
	if err != nil {
		return err
	}
	defer conn.Close(context.Background())
	_, err = conn.Exec(context.Background(), statement)
	return err
}

// DB is a database as one role sees it: the superuser, unless it came from [DB.As].
type DB struct {
	Server    *localpg.Server
	Name, URL string
	Pool      *pgxpool.Pool
	t         testing.TB
}

// New returns a database with pgcast installed, on the package's shared server.
func New(t testing.TB) *DB { return create(t, template) }

// Empty returns a database with nothing installed, on the package's shared server.
func Empty(t testing.TB) *DB { return create(t, "template0") }

func create(t testing.TB, from string) *DB {
	t.Helper()
	server, err := shared()
	require.NoError(t, err)
	name := fmt.Sprintf("test_%d", names.Add(1))
	require.NoError(t, execOnce(server.URL("postgres"), fmt.Sprintf("create database %s template %s strategy file_copy", name, from)))
	return Open(t, server, name)
}

// Cluster returns the empty database of a server that is the test's alone, to crash or to set up differently.
func Cluster(t testing.TB, settings map[string]string) *DB {
	t.Helper()
	server, err := start(settings)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Stop()) })
	return Open(t, server, "postgres")
}

// Open connects to a database that exists.
func Open(t testing.TB, server *localpg.Server, name string) *DB {
	t.Helper()
	return connect(t, server, name, server.URL(name))
}

func connect(t testing.TB, server *localpg.Server, name, url string) *DB {
	t.Helper()
	config, err := pgxpool.ParseConfig(url)
	require.NoError(t, err)
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true } // Tests crash servers.
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return &DB{Server: server, Name: name, URL: url, Pool: pool, t: t}
}

// Install installs pgcast as this role.
func (db *DB) Install() *DB {
	db.t.Helper()
	require.NoError(db.t, install(db.URL))
	return db
}

// NewRole makes a login with a name that is unique on the server.
func (db *DB) NewRole(prefix, attributes string) string {
	db.t.Helper()
	role := fmt.Sprintf("%s_%d", prefix, names.Add(1))
	db.Exec(fmt.Sprintf("create role %[1]s login password '%[1]s' %[2]s", role, attributes))
	return role
}

// As returns the same database as a role from [DB.NewRole] sees it.
func (db *DB) As(role string) *DB {
	db.t.Helper()
	address, err := url.Parse(db.URL)
	require.NoError(db.t, err)
	address.User = url.UserPassword(role, role)
	return connect(db.t, db.Server, db.Name, address.String())
}

// Exec runs statements that must succeed.
func (db *DB) Exec(statements string, args ...any) {
	db.t.Helper()
	require.NoError(db.t, db.Try(statements, args...))
}

// Try runs statements that may fail.
func (db *DB) Try(statements string, args ...any) error {
	_, err := db.Pool.Exec(context.Background(), statements, args...)
	return err
}

// Conn returns a connection that is closed with the test.
func (db *DB) Conn() *pgx.Conn {
	db.t.Helper()
	conn, err := pgx.Connect(context.Background(), db.URL)
	require.NoError(db.t, err)
	db.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Begin opens a transaction on a connection of its own, runs statements in it, and leaves it open.
func (db *DB) Begin(statements string) (commit func()) {
	db.t.Helper()
	conn := db.Conn()
	_, err := conn.Exec(context.Background(), "begin;"+statements)
	require.NoError(db.t, err)
	return func() {
		db.t.Helper()
		_, err := conn.Exec(context.Background(), "commit")
		require.NoError(db.t, err)
	}
}

// Value returns the one value of a query.
func Value[T any](db *DB, query string, args ...any) (value T) {
	db.t.Helper()
	require.NoError(db.t, db.Pool.QueryRow(context.Background(), query, args...).Scan(&value))
	return value
}

// Await returns once a query gives true, for states that Postgres announces in no other way.
func (db *DB) Await(query string, args ...any) {
	db.t.Helper()
	Until(db.t, query, func() bool { return Value[bool](db, query, args...) })
}

// FinishUpkeep runs upkeep until it has no step left, trying again when it gives way to a lock.
func (db *DB) FinishUpkeep() {
	db.t.Helper()
	Until(db.t, "upkeep has no step left", func() (done bool) {
		err := db.Pool.QueryRow(context.Background(), "select realtime.upkeep() is null").Scan(&done)
		if failure, ok := errors.AsType[*pgconn.PgError](err); !ok || failure.Code != "55P03" {
			require.NoError(db.t, err)
		}
		return done
	})
}

// Until returns once a condition holds. Unlike require.Eventually, it checks on the test's goroutine.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "never true: %s", what)
	}
}

// NodePool returns a pool such as a node has, which is closed with the test.
func (db *DB) NodePool(size int) *database.Pool {
	db.t.Helper()
	config, err := database.ParseURL("the test's URL", db.URL)
	require.NoError(db.t, err)
	pool, err := database.NewPool(config, database.PoolOptions{Size: size})
	require.NoError(db.t, err)
	db.t.Cleanup(pool.Close)
	return pool
}
