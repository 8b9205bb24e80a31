package main

import (
	"net"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// wrongServer stands where a connection string without a host leads. It counts the connections that it gets.
func wrongServer(t *testing.T) (settings []string, connections *atomic.Int32) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	connections = new(atomic.Int32)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			connections.Add(1)
			_ = conn.Close()
		}
	}()
	return []string{"PGHOST=127.0.0.1", "PGPORT=" + strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)}, connections
}

func TestURLsWorkAsPeoplePasteThem(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	settings, strays := wrongServer(t)
	for _, pasted := range []string{
		`"` + db.URL + `"`, `'` + db.URL + "'\r", "“" + db.URL + "”", "\ufeff" + db.URL, db.URL + " # production",
		`psql '` + db.URL + `'`, `export DATABASE_URL="` + db.URL + `"; # production`, "DATABASE_URL: " + db.URL, `"'` + db.URL + `'"`,
	} {
		result := apptest.Run(t, append(settings, "DATABASE_URL="+pasted, "exec", "select current_database()")...)
		require.Contains(t, result.Stdout, db.Name, result.Stderr)
		require.Empty(t, result.Stderr)
	}
	quoted := `"` + db.URL + `"`
	require.Zero(t, apptest.Run(t, append(settings, "migrate", "--database-url", quoted)...).Code)
	node := apptest.Serve(t, db, append(settings, "DATABASE_URL="+quoted, "PGCAST_LISTEN_URL="+quoted)...)
	doctor := apptest.Run(t, append(settings, "DATABASE_URL="+quoted, "PGCAST_LISTEN_URL="+quoted,
		"PGCAST_SECRET_KEY="+apptest.SecretKey, `PGCAST_ADDR="`+node.URL+`"`, "doctor")...)
	require.Zero(t, doctor.Code, doctor.Stdout+doctor.Stderr)
	require.Zero(t, strays.Load())
}

func TestNoCommandShowsOrMisdirectsThePasswordOfABrokenURL(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	settings, strays := wrongServer(t)
	settings = append(settings, "PGCAST_JWT_SECRET="+apptest.JWTSecret, "PGCAST_ADDR=127.0.0.1:0", "PGCAST_DEV_DIR="+t.TempDir())
	const broken = `"postgres://ann:hunter2@127.0.0.1:1/shop?sslmode=disable`
	for _, args := range [][]string{
		{"DATABASE_URL=" + broken, "serve"}, {"DATABASE_URL=" + broken, "dev"}, {"DATABASE_URL=" + broken, "migrate"},
		{"DATABASE_URL=" + broken, "doctor", "--no-round-trip"}, {"DATABASE_URL=" + broken, "explain", "t"}, {"DATABASE_URL=" + broken, "exec", "select"},
		{"DATABASE_URL=" + db.URL, "PGCAST_LISTEN_URL=" + broken, "serve"},
		{"DATABASE_URL=" + db.URL, "PGCAST_LISTEN_URL=" + broken, "doctor", "--no-round-trip"},
		{"DATABASE_URL=" + db.URL, `PGCAST_NATS_URL="nats://ann:hunter2@127.0.0.1:1`, "serve"},
		{"DATABASE_URL=" + db.URL, `PGCAST_JWKS_URL="https://ann:hunter2@127.0.0.1:1`, "serve"},
		{"migrate", broken}, {"migrate", "password=hunter2 host=127.0.0.1"}, {"migrate", "--url=" + broken},
	} {
		result := apptest.Run(t, append(settings, args...)...)
		require.NotZero(t, result.Code, args)
		require.NotContains(t, result.Stdout+result.Stderr, "hunter2", args)
	}
	require.Zero(t, strays.Load())
}
