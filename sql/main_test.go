package sql_test

import (
	"fmt"
	"os"
	"testing"

	"pgcast/internal/apptest"
)

func TestMain(m *testing.M) { os.Exit(apptest.Main(m)) }

// checkPolicy is the query for a node's verdict on a client with no claims.
func checkPolicy(role, topic string, write bool) string {
	return fmt.Sprintf("select (realtime._check_policies('{%s}', array['{}'], array[''], array['{}'], array['%s'], '{broadcast}', '{%t}'))[1]", role, topic, write)
}
