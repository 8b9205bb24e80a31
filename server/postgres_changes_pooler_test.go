//go:build pgbouncer

package server_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestChangesAreCheckedThroughAPoolerAndLeaveNothingOnItsBackend(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec(notesTable + ownNotes + `create schema private; create function private.passes() returns bool language sql return true;
		create policy hidden on notes as restrictive using (private.passes())`)
	pooled := db.Pooled(1)
	before := pgtest.Value[string](pooled, sessionState)
	node := apptest.Serve(t, db, onlyURL(pooled)...)
	s := follow(t, node, apptest.Token(t, "ann"), object{"table": "notes", "filter": "id=gt.1"})
	pooled.Exec("insert into notes values (1, 'ann'), (2, 'bob'), (3, 'ann')")
	expectIDs(t, s, 3)
	require.Equal(t, before, pgtest.Value[string](pooled, sessionState))
}
