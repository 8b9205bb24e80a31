//go:build pgbouncer

package server_test

import (
	"testing"

	"pgcast/internal/pgtest"
)

func TestEverythingWorksInOtherEncodingsThroughAPooler(t *testing.T) {
	inOtherEncodings(t, func(db *pgtest.DB) string { return db.Pooled(5).URL })
}
