package webhooks

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// pooler returns the database's URL through PgBouncer in transaction mode, with fewer backends than clients.
func pooler(t *testing.T, db *pgtest.DB) string {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	_, port, _ := net.SplitHostPort(free.Addr().String())

	to := db.Pool.Config().ConnConfig
	settings := fmt.Sprintf("[databases]\n* = host=%s port=%d user=%s password=%s\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = %s\n"+
		"unix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
		to.Host, to.Port, to.User, to.Password, port)
	if os.Geteuid() == 0 {
		settings += "user = nobody\n"
	}
	path := filepath.Join(t.TempDir(), "pgbouncer.ini")
	require.NoError(t, os.WriteFile(path, []byte(settings), 0o600))
	process := apptest.Start(t, exec.Command("pgbouncer", path))
	t.Cleanup(process.Kill)
	process.AwaitOutput("process up")

	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	address.Host = free.Addr().String()
	return address.String()
}
