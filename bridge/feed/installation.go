package feed

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/internal/database"
	"pgcast/migrations"
)

// CheckInstallation refuses a database that this node cannot serve, and returns the key that signs cursors.
func CheckInstallation(ctx context.Context, pool *pgxpool.Pool) ([]byte, error) {
	latest := migrations.Latest()
	var version int64
	var user string
	err := pool.QueryRow(ctx, "select realtime.schema_version(), quote_ident(current_user)").
		Scan(&version, &user)
	switch state := database.SQLState(err); {
	case state == "3F000" || state == "42883":
		return nil, errors.New("pgcast is not installed in this database: run `pgcast migrate`")
	case err != nil:
		return nil, fmt.Errorf("connect to the database: %w", err)
	case version < latest:
		return nil, fmt.Errorf("the realtime schema is at version %d and this pgcast needs %d: run `pgcast migrate`", version, latest)
	case version > latest:
		return nil, fmt.Errorf("the realtime schema is at version %d and this pgcast serves %d: use a newer pgcast", version, latest)
	}

	var key []byte
	var nextSeq, newestSeq int64
	err = pool.QueryRow(ctx, "select * from realtime._node_start()").Scan(&key, &nextSeq, &newestSeq)
	switch {
	case database.SQLState(err) == "42501":
		return nil, fmt.Errorf("role %[1]s may not run the bridge: have an administrator run: grant pgcast_bridge to %[1]s;", user)
	case err != nil:
		return nil, fmt.Errorf("read the installation's state: %w", err)
	case nextSeq <= newestSeq:
		return nil, fmt.Errorf("realtime.message_seq was set back, so new messages would be skipped: "+
			"as the schema's owner, run `select setval('realtime.message_seq', %d)`", newestSeq)
	}
	return key, nil
}
