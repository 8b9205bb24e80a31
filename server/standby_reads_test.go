package server_test

import (
	"net/http"
	"testing"

	"pgcast/internal/apptest"
)

// serveWithSmallPools gives a node whose one connection for history, and one for probes, are open.
// The last statement of the first is a commit, and of the second a rollback.
func (p pair) serveWithSmallPools(t *testing.T) (node *apptest.Node, cursor string) {
	t.Helper()
	node = apptest.Serve(t, p.named, append(onlyURL(p.named), "PGCAST_HISTORY_CONNECTIONS=1", "PGCAST_PROBE_CONNECTIONS=1")...)
	cursor = resume(node.Dial(v2), "a", "").Get("response.cursor")
	// Unlike a resume, a replay has done its reading when it is answered.
	node.Dial(v2).Join("a", apptest.SecretKey, replaying(object{"since": 0}))
	return node, cursor
}

// moveToStandby has connections replaced by ones to the standby. The reader's stays where it is.
func (p pair) moveToStandby(lastStatement string) {
	p.name.Switch(p.standby.Server.Port())
	p.primary.Exec("select pg_terminate_backend(pid, 30000) "+ofTheBridge+" and query = $1", lastStatement)
}

func TestAResumeNeverReadsFromAStandbyThatIsBehind(t *testing.T) {
	p := startPair(t)
	node, cursor := p.serveWithSmallPools(t)
	p.stopReplication()
	sendNumbered(p.primary, "a", 1, 3, 0)

	p.moveToStandby("commit")
	// The first may only find that its connection is gone.
	for _, past := range []object{resumeAfter(cursor), resumeAfter(cursor), replaying(object{"since": 0})} {
		requireRefused(t, node.Dial(v2).TryJoin("a", apptest.SecretKey, past), "UnableToConnectToProject")
	}
	node.AwaitOutput("restrictions on a topic's past: ERROR: the database is a standby")
	p.name.Switch(p.primary.Server.Port())
	s, _ := resumeSoon(t, node, "a", cursor)
	expectNumbered(s, 1, 3)
}

func TestANodeLeavesAPrimaryThatWasMadeReadOnly(t *testing.T) {
	p := startPair(t)
	// With no bell to ask for, the reader writes nothing that could fail.
	p.primary.Exec("update realtime.settings set notify = 'never'")
	node := apptest.Serve(t, p.named, onlyURL(p.named)...)
	s := joinAsService(node, "a")
	p.stopReplication()
	p.primary.Exec("alter system set default_transaction_read_only = on")
	p.primary.Exec("select pg_reload_conf()")
	awaitReadiness(t, node, http.StatusServiceUnavailable, "read-only")

	p.standby.Promote()
	p.name.Switch(p.standby.Server.Port())
	sendPrivate(p.standby, "a", "moved")
	s.ExpectBroadcast("moved")
}
