package pgtest

import (
	"fmt"
	"testing"
)

// EmptyIn is [Empty] for a database in another encoding. The test's own statements and results are still UTF-8.
func EmptyIn(t testing.TB, encoding string) *DB {
	t.Helper()
	db := create(t, fmt.Sprintf("template0 locale 'C' locale_provider libc encoding '%s'", encoding))
	converting := connect(t, db.Server, db.Name, db.URL+"&client_encoding=UTF8")
	converting.URL = db.URL
	return converting
}
