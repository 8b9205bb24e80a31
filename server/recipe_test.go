package server_test

import (
	"net/http"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
)

func TestTheManualsOnlyMyOrdersRecipe(t *testing.T) {
	db, node := start(t)
	page, err := os.ReadFile("../docs/access.md")
	require.NoError(t, err)
	db.Exec(regexp.MustCompile("(?s)## Only my orders.*?```sql\n(.*?)```").FindStringSubmatch(string(page))[1])
	oldCursor := resume(node.Dial(v2), "order:2", "").Get("response.cursor")
	db.Exec("insert into orders (customer) values ('ann'), ('bob')")

	ann, bob := node.Dial(v2), node.Dial(v2)
	for _, topic := range []string{"order:2", "order:01", "order:x", "other"} {
		requireRefused(t, ann.TryJoin(topic, apptest.Token(t, "ann"), private), denied)
	}
	require.NotContains(t, node.Output(), "could not be evaluated")
	bob.Join("order:2", apptest.Token(t, "bob"), private)
	db.Exec("update orders set status = 'paid' where id = 2")
	change := bob.Next()
	if change.Get("event") == "INSERT" { // It was committed just before the join.
		change = bob.Next()
	}
	require.Equal(t, "paid", change.Get("payload.record.status"))

	db.Exec("update orders set customer = 'ann', status = 'new' where id = 2")
	expectClosed(t, bob, "permissions")

	// The new customer finds nothing of the old one's, by replay, by history or with any cursor.
	ann.Join("order:2", apptest.Token(t, "ann"), replaying(object{"since": 0}))
	require.Equal(t, "ann", ann.ExpectBroadcast("UPDATE").Get("payload.record.customer"))
	history := node.Request(http.MethodGet, "/history/order:2?private=true", "", "apikey", apptest.Token(t, "ann"))
	require.Equal(t, http.StatusOK, history.Status)
	require.NotRegexp(t, "bob|paid", history.Body)
	require.Equal(t, "true", ann.Join("order:2", apptest.Token(t, "ann"), resumeAfter(oldCursor)).Get("response.gap"))
	require.NotRegexp(t, "bob|paid", ann.ExpectBroadcast("UPDATE").Get("payload"))
	ann.Sync()
}
