//go:build pgbouncer

package webhooks

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestTwoNodesBehindAPoolerSendEachMessageOnce(t *testing.T) {
	t.Parallel()
	db, r := pgtest.New(t), receive(t, nil)
	r.add(db, "t%", "")
	pooled := "DATABASE_URL=" + db.Pooled(3).URL
	serve(t, db, pooled)
	serve(t, db, pooled)
	for first := 1; first <= 1000; first += 5 {
		sendMany(db, first, first+4, 7)
	}
	r.expectInOrder(1000)
	r.expectNoMore(db)
	require.Equal(t, 1000, pgtest.Value[int](db, "select count(*) from realtime.webhook_log"))
}
