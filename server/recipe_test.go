package server_test

import (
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

	db.Exec("update orders set customer = 'ann' where id = 2")
	expectClosed(t, bob, "permissions")
	ann.Join("order:2", apptest.Token(t, "ann"), private)
}
