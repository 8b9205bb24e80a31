package pgtest

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"pgcast/internal/localpg"
)

// Via returns the same database as it is reached at another host:port, such as a proxy's.
func (db *DB) Via(addr string) *DB {
	db.t.Helper()
	address, err := url.Parse(db.URL)
	require.NoError(db.t, err)
	address.Host = addr
	return connect(db.t, db.Server, db.Name, address.String())
}

// Standby starts a server that streams from a [Cluster], through the address in db's URL.
func (db *DB) Standby() *DB {
	db.t.Helper()
	dir := db.reachableDir()
	data := filepath.Join(dir, "data")
	db.run(db.Server.Program("pg_basebackup"), "--dbname", db.URL, "--pgdata", data, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	if os.Geteuid() == 0 {
		db.run("chown", "-R", "--reference", db.Server.DataDir(), data)
	}
	db.run("cp", filepath.Join(db.Server.DataDir(), "..", "password"), dir)

	server, err := localpg.Start(context.Background(), localpg.Options{Dir: dir, Settings: baseSettings})
	require.NoError(db.t, err)
	db.t.Cleanup(func() { require.NoError(db.t, server.Stop()) })
	return Open(db.t, server, db.Name)
}

// AwaitReplay returns once a standby has all that the primary has committed.
func (db *DB) AwaitReplay(primary *DB) {
	db.t.Helper()
	db.Await("select pg_last_wal_replay_lsn() >= $1::text::pg_lsn", Value[string](primary, "select pg_current_wal_flush_lsn()::text"))
}

// Promote makes a standby the primary.
func (db *DB) Promote() {
	db.t.Helper()
	require.True(db.t, Value[bool](db, "select pg_promote()"))
}

// reachableDir is removed with the test. Unlike TempDir, another account can be let into it.
func (db *DB) reachableDir() string {
	db.t.Helper()
	dir, err := os.MkdirTemp("", "pgcast-test-")
	require.NoError(db.t, err)
	db.t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (db *DB) run(program string, args ...string) {
	db.t.Helper()
	output, err := exec.Command(program, args...).CombinedOutput()
	require.NoError(db.t, err, "%s", output)
}
