package feed

import (
	"context"
	"fmt"

	"pgcast/internal/database"
	"pgcast/sql"
)

// CheckInstallation refuses a database that this node cannot serve, and returns the key that signs cursors.
func CheckInstallation(ctx context.Context, pool *database.Pool) ([]byte, error) {
	if err := sql.Check(ctx, pool); err != nil {
		return nil, err
	}
	var key []byte
	var nextSeq, newestSeq int64
	if err := pool.QueryRow(ctx, "select * from realtime._node_start()").Scan(&key, &nextSeq, &newestSeq); err != nil {
		return nil, fmt.Errorf("read the installation's state: %w", err)
	}
	if nextSeq <= newestSeq {
		return nil, fmt.Errorf("realtime.message_seq was set back, so new messages would be skipped: "+
			"as the schema's owner, run `select setval('realtime.message_seq', %d)`", newestSeq)
	}
	return key, nil
}
