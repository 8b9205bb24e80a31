package server_test

import (
	"net/http"
	"testing"

	"pgcast/internal/apptest"
)

func TestAResumeNeverReadsFromAStandbyThatIsBehind(t *testing.T) {
	p := startPair(t)
	node := apptest.Serve(t, p.named, onlyURL(p.named)...)
	// This opens connections for the reader and for probes, but none yet for history.
	cursor := resume(node.Dial(v2), "a", "").Get("response.cursor")
	p.stopReplication()
	sendNumbered(p.primary, "a", 1, 3, 0)

	p.name.Switch(p.standby.Server.Port())
	requireRefused(t, node.Dial(v2).TryJoin("a", apptest.SecretKey, resumeAfter(cursor)), "UnableToConnectToProject")
	requireRefused(t, node.Dial(v2).TryJoin("a", apptest.SecretKey, replaying(object{"since": 0})), "UnableToConnectToProject")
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
