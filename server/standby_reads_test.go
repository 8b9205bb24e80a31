package server_test

import (
	"net/http"
	"strings"
	"testing"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

// moveToStandby has the shared connections replaced by ones to the standby. The tail's and the listener's stay where they are.
func (p pair) moveToStandby() {
	p.name.Switch(p.standby.Server.Port())
	p.primary.Exec("select pg_terminate_backend(pid, 30000) " + ofTheNode + " and query !~* '_poll|_request_wakeups|_mark_progress|^listen'")
}

func TestAResumeNeverReadsFromAStandbyThatIsBehind(t *testing.T) {
	p := startPair(t)
	// A public topic's resume checks no policy, which a standby would refuse first.
	public := func(cursor string) object { return object{"broadcast": resumeAfter(cursor)["broadcast"]} }
	node := apptest.Serve(t, p.named, onlyURL(p.named)...)
	cursor := node.Dial(v2).Join("a", "", public("")).Get("response.cursor")
	privateCursor := resume(node.Dial(v2), "a", "").Get("response.cursor")
	p.stopReplication()
	sendNumbered(p.primary, "a", 1, 3, 0)

	p.moveToStandby()
	pgtest.Until(t, "a resume has met the standby", func() bool {
		requireRefused(t, node.Dial(v2).TryJoin("a", "", public(cursor)), "UnableToConnectToProject")
		return strings.Contains(node.Output(), "the database is a standby")
	})
	for _, past := range []object{resumeAfter(privateCursor), replaying(object{"since": 0})} {
		requireRefused(t, node.Dial(v2).TryJoin("a", apptest.SecretKey, past), "UnableToConnectToProject")
	}
	p.name.Switch(p.primary.Server.Port())
	s, _ := resumeSoon(t, node, "a", privateCursor)
	expectNumbered(s, 1, 3)
}

func TestANodeLeavesAPrimaryThatWasMadeReadOnly(t *testing.T) {
	p := startPair(t)
	// With no wake-ups to ask for, the reader writes nothing that could fail.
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
