package pgtest

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/stretchr/testify/require"
)

// Round robin makes consecutive transactions land on different backends, as they do under load.
const poolerConfig = `[databases]
* = host=%s port=%s
[pgbouncer]
pool_mode = %[5]s
default_pool_size = %[3]d
max_client_conn = 1000
server_round_robin = 1
server_login_retry = 0.2
auth_type = scram-sha-256
auth_file = %[4]s/users
unix_socket_dir = %[4]s
`

// Pooled starts PgBouncer in transaction mode with up to so many backends, and
// returns the database as seen through it. pgbouncer must be on the PATH.
func (db *DB) Pooled(backends int) *DB { return db.behindPgBouncer("transaction", backends) }

// Proxied is [DB.Pooled] in session mode: each connection keeps its backend, but is told another process id.
func (db *DB) Proxied() *DB { return db.behindPgBouncer("session", 20) }

func (db *DB) behindPgBouncer(mode string, backends int) *DB {
	db.t.Helper()
	address, err := url.Parse(db.URL)
	require.NoError(db.t, err)
	password, _ := address.User.Password()
	dir := db.reachableDir()
	write := func(name, text string) string {
		require.NoError(db.t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	write("users", fmt.Sprintf("%q %q\n", address.User.Username(), password))
	args := []string{write("pgbouncer.ini", fmt.Sprintf(poolerConfig, address.Hostname(), address.Port(), backends, dir, mode))}
	log, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(db.t, err)
	defer log.Close()
	if os.Geteuid() == 0 { // It refuses to run as root.
		db.run("chown", "-R", "nobody", dir)
		args = append(args, "--user=nobody")
	}

	pooler := exec.Command("pgbouncer", args...)
	pooler.Stdout, pooler.Stderr = log, log
	require.NoError(db.t, pooler.Start())
	db.t.Cleanup(func() {
		_ = pooler.Process.Kill()
		_ = pooler.Wait()
		if text, _ := os.ReadFile(log.Name()); db.t.Failed() {
			db.t.Logf("PgBouncer's log ends:\n%s", text[max(0, len(text)-3000):])
		}
	})
	require.Eventually(db.t, func() bool {
		conn, err := net.Dial("unix", filepath.Join(dir, ".s.PGSQL.6432"))
		return err == nil && conn.Close() == nil
	}, Patience, 5*time.Millisecond)

	address.Host, address.RawQuery = "", url.Values{"host": {dir}, "port": {"6432"}}.Encode()
	// PgBouncer leaves a backend its last application_name for a client that has none.
	pooled := connect(db.t, db.Server, db.Name, address.String()+"&default_query_exec_mode=exec&application_name=test")
	pooled.URL = address.String()
	return pooled
}
