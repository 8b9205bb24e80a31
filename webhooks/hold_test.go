package webhooks

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

const (
	otherJWTSecret = "PGCAST_JWT_SECRET=another-secret-for-tests-of-32-bytes"
	otherSecretKey = "PGCAST_SECRET_KEY=sb_secret_another_for_tests_of_32_bytes"
)

// production returns a database whose one webhook has been sent message 1, by a node that has since stopped.
func production(t *testing.T) (*pgtest.DB, *receiver) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, nil)
	r.add(db, "t", "")
	node := serve(t, db)
	send(db, "t", 1)
	r.expect(1)
	node.Stop()
	return db, r
}

// requireHeld waits until what was sent is due and the node has been refused since.
func requireHeld(t *testing.T, db *pgtest.DB, node *apptest.Node, r *receiver) {
	t.Helper()
	awaitEnqueued(db)
	db.Exec("update realtime.webhook_senders set last_seen = 'epoch' where held")
	db.Await("select webhooks_held from realtime.status")
	node.AwaitOutput(`"level":"ERROR","msg":"webhooks are held.*realtime.release_webhook_hold`)
	require.Empty(t, r.calls)
}

// The copy even has the original's host, port and name, as two containers that are both called db do.
func TestACopyWithOtherKeysSendsNothingUntilItIsReleased(t *testing.T) {
	t.Parallel()
	source, r := pgtest.Cluster(t, nil).Install(), receive(t, nil)
	proxy, proxied := apptest.Proxied(t, source)
	r.add(source, "t", "")
	node := serve(t, source, "DATABASE_URL="+proxied.URL)
	send(source, "t", 1)
	r.expect(1)
	node.Stop()
	send(source, "t", 2)

	staging := restored(t, source)
	proxy.Switch(staging.Server.Port())
	send(staging, "t", 3)
	node = serve(t, staging, "DATABASE_URL="+staging.Via(proxy.Addr()).URL, otherSecretKey, "PGCAST_METRICS_ADDR=127.0.0.1:0")
	requireHeld(t, staging, node, r)
	require.Contains(t, apptest.Run(t, "DATABASE_URL="+staging.URL, "doctor", "--no-round-trip").Stdout, "select realtime.release_webhook_hold();")
	metrics := *node
	metrics.URL = "http://" + node.AwaitOutput(`"msg":"serving metrics","addr":"([^"]+)"`)
	require.Contains(t, metrics.Request("GET", "/metrics", "").Body, "pgcast_status_webhooks_held 1")

	staging.Exec("select realtime.release_webhook_hold()")
	r.expect(2, 3)
	require.False(t, pgtest.Value[bool](staging, "select webhooks_held from realtime.status"))
}

func TestRotatingKeysAndChangingAddressesHoldsNothing(t *testing.T) {
	db, r := production(t)
	_, elsewhere := apptest.Proxied(t, db)
	for i, settings := range [][]string{
		{"DATABASE_URL=" + elsewhere.URL},
		{otherSecretKey},
		{"DATABASE_URL=" + elsewhere.URL, otherSecretKey, otherJWTSecret},
	} {
		node := serve(t, db, settings...)
		send(db, "t", 2+i)
		r.expect(int64(2 + i))
		node.Stop()
		require.NotContains(t, node.Output(), "held")
	}
}

func TestAStrayNodeIsHeldAloneAndRetiredKeysAreForgotten(t *testing.T) {
	db, r := production(t)
	db.Exec("update realtime.webhook_senders set last_seen = now() - interval '2 hours'")
	serve(t, db, otherSecretKey)
	db.Await("select bool_and(last_seen > now() - interval '1 hour') from realtime.webhook_senders")

	_, elsewhere := apptest.Proxied(t, db)
	requireHeld(t, db, serve(t, db, "DATABASE_URL="+elsewhere.URL), r)
	send(db, "t", 2)
	r.expect(2)
}

func TestARestoreUnderARunningNodeIsNoticed(t *testing.T) {
	db, r := production(t)
	node := serve(t, db)
	db.Exec(`begin; lock realtime.webhook_senders; delete from realtime.webhook_senders;
		insert into realtime.webhook_senders values ('production:5432/app', 1, false); commit`)
	db.Await("select webhooks_held from realtime.status")
	send(db, "t", 2)
	requireHeld(t, db, node, r)
}

func TestAReleaseBeforeTheFirstNodeStartsCounts(t *testing.T) {
	db, r := production(t)
	_, elsewhere := apptest.Proxied(t, db)
	db.Exec("select realtime.release_webhook_hold()")
	serve(t, db, "DATABASE_URL="+elsewhere.URL, otherSecretKey)
	send(db, "t", 2)
	r.expect(2)
}

// onlyPublicKey returns the settings of a node whose one credential is a new key in the file at path.
func onlyPublicKey(t *testing.T, path string) []string {
	key, _, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	der, err := x509.MarshalPKIXPublicKey(key)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}), 0o600))
	return []string{"PGCAST_JWT_PUBLIC_KEY_FILE=" + path, "PGCAST_JWT_SECRET=", "PGCAST_SECRET_KEY=", "PGCAST_PUBLISHABLE_KEY="}
}

// The file has the same path on both nodes, as it does in two containers.
func TestANodeWithAnotherPublicKeyFileAndAddressIsHeld(t *testing.T) {
	t.Parallel()
	db, r, path := pgtest.New(t), receive(t, nil), filepath.Join(t.TempDir(), "keys.pem")
	r.add(db, "t", "")
	node := serve(t, db, onlyPublicKey(t, path)...)
	send(db, "t", 1)
	r.expect(1)
	node.Stop()

	_, elsewhere := apptest.Proxied(t, db)
	send(db, "t", 2)
	requireHeld(t, db, serve(t, db, append(onlyPublicKey(t, path), "DATABASE_URL="+elsewhere.URL)...), r)
}
