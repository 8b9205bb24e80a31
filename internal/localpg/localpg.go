// Package localpg runs a private Postgres server for `pgcast dev`, the tests
// and the benchmark.
//
// The server listens on loopback only, asks for a generated password and does
// not outlive the process that started it. Its directory holds:
//
//	data/          the cluster
//	password       the password of the superuser, postgres
//	settings.conf  Options.Settings, rewritten on every start
//	postgres.log   the server's output since Start
//	lock           held while the directory is in use
package localpg

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"sync"
)

const (
	host      = "127.0.0.1"
	superuser = "postgres"

	// portAttempts bounds the retries when another process takes a free port
	// between our choosing it and Postgres binding it.
	portAttempts = 5
)

var (
	// ErrDirInUse means that another running Server has the same Options.Dir.
	ErrDirInUse = errors.New("directory is in use by another process")
	// ErrPortInUse means that something else listens on the port.
	ErrPortInUse = errors.New("port is in use")
)

// Options says which Postgres to run and where. The zero value gives a
// temporary cluster on a free port.
type Options struct {
	// Dir keeps the cluster between runs; "" means a temporary one that Stop
	// removes. Root runs Postgres as the postgres or nobody account, which must
	// be able to pass through Dir's parents; DefaultDir is such a place.
	Dir string
	// BinDir holds initdb and postgres; "" means $PGCAST_POSTGRES_BIN, then an
	// installed Postgres, then a download.
	BinDir string
	// Port is the port on 127.0.0.1; 0 means any free one.
	Port int
	// Settings are postgresql.conf settings, with values unquoted. ALTER SYSTEM
	// overrides them. They cannot change where the server listens.
	Settings map[string]string
	// OnDownload, if set, is called before Postgres is downloaded.
	OnDownload func(version string)
}

// Server is one Postgres cluster. Its methods are safe for concurrent use.
type Server struct {
	dir       string
	temporary bool
	binDir    string
	account   account
	password  string
	port      int
	settings  map[string]string

	mu      sync.Mutex
	lock    *os.File
	guard   *guard
	process *process // nil while Postgres is down
}

// Start creates the cluster if there is none and returns once it accepts
// connections. ctx bounds only the start.
func Start(ctx context.Context, o Options) (*Server, error) {
	s := &Server{settings: maps.Clone(o.Settings)}
	if err := s.start(ctx, o); err != nil {
		return nil, errors.Join(fmt.Errorf("start Postgres: %w", err), s.Stop())
	}
	return s, nil
}

func (s *Server) start(ctx context.Context, o Options) (err error) {
	if o.Port < 0 || o.Port > 65535 {
		return fmt.Errorf("port %d is not between 0 and 65535", o.Port)
	}
	if err := s.makeDir(o.Dir); err != nil {
		return err
	}
	if err := s.claim(ctx); err != nil {
		return err
	}
	major, err := s.clusterMajor()
	if err != nil {
		return err
	}
	if s.binDir, err = findPrograms(ctx, o, major, source{installed: installedDirs, cacheDir: downloadDir}); err != nil {
		return err
	}
	if s.account, err = chooseAccount(s.DataDir()); err != nil {
		return err
	}
	if major == noCluster {
		if err := s.createCluster(ctx); err != nil {
			return err
		}
	}
	if s.password, err = s.readPassword(); err != nil {
		return err
	}
	if err := os.WriteFile(s.LogFile(), nil, 0o600); err != nil {
		return err
	}
	for range portAttempts {
		if s.port, err = probePort(o.Port); err != nil {
			return err
		}
		if err = s.launch(ctx); o.Port != 0 || !errors.Is(err, ErrPortInUse) {
			break
		}
	}
	return err
}

// URL is the superuser's connection string for database, with its password.
func (s *Server) URL(database string) string {
	u := url.URL{
		Scheme:   "postgres",
		User:     url.UserPassword(superuser, s.password),
		Host:     address(s.port),
		Path:     "/" + database,
		RawQuery: "sslmode=disable",
	}
	return u.String()
}

// Port is the port on 127.0.0.1.
func (s *Server) Port() int { return s.port }

// Program is the path of a program of the same release, such as pg_dump.
func (s *Server) Program(name string) string { return program(s.binDir, name) }

// DataDir is the cluster's data directory.
func (s *Server) DataDir() string { return filepath.Join(s.dir, "data") }

// LogFile is where the server writes its log.
func (s *Server) LogFile() string { return filepath.Join(s.dir, "postgres.log") }

// Stop shuts Postgres down cleanly, waits for it, and removes a temporary
// cluster. It is safe to call twice.
func (s *Server) Stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.shutDown(fastShutdown)
	if s.guard != nil {
		s.guard.close()
		s.guard = nil
	}
	if s.lock != nil {
		err = errors.Join(err, s.lock.Close())
		s.lock = nil
	}
	if s.temporary {
		err = errors.Join(err, os.RemoveAll(s.dir))
	}
	return err
}

// Crash ends Postgres without a checkpoint, so that the next start runs
// recovery. The data stays, and Restart uses the same port.
func (s *Server) Crash() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shutDown(immediateShutdown)
}

// Restart starts Postgres again on the same port, first shutting it down
// cleanly if it runs. It fails after Stop.
func (s *Server) Restart(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.shutDown(fastShutdown); err != nil {
		return err
	}
	if s.lock == nil {
		return errors.New("restart Postgres: it has been stopped for good")
	}
	if err := s.launch(ctx); err != nil {
		return fmt.Errorf("restart Postgres: %w", err)
	}
	return nil
}

// probePort returns port, or any free one for 0, if it can be bound now.
func probePort(port int) (int, error) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(host), Port: port})
	if errors.Is(err, errAddressInUse) {
		return 0, portInUse(port)
	}
	if err != nil {
		return 0, err
	}
	return l.Addr().(*net.TCPAddr).Port, l.Close()
}

func portInUse(port int) error {
	return fmt.Errorf("%s: %w; stop what listens there or choose another port", address(port), ErrPortInUse)
}

func address(port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }
