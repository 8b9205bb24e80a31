// Package bridge has the types that every part of a node shares: topics, messages, presence and
// errors. The packages under it carry messages from the database to subscribers, and know no
// wire protocol.
//
// The table is the source of truth, and NOTIFY only wakes its reader. A stored message passes
// through these packages, each of which imports only those before it:
//
//   - cursor says which rows a reader has seen.
//   - feed reads pages of rows between a cursor and a snapshot.
//   - tail follows the feed as it grows, and tells its observers.
//   - cluster finds the other nodes, and exchanges with them what is not stored.
//   - store inserts clients' messages, and keeps the partitions.
//   - authz asks the database's policies what a client may do.
//   - hub hands each message to its topic's subscriptions, and lets slow ones catch up from the feed.
//   - changes filters and authorizes captured rows for postgres_changes.
//   - live reads the rows of live tables.
//
// cmd/pgcast/node.go wires them together, and docs/architecture.md is the longer tour.
package bridge

// Limits that the SQL package enforces too.
const (
	MaxPayloadBytes = 3_000_000
	MaxNameBytes    = 1000
)

// Topic is what messages are sent to. The public and the private topic of one name are separate.
type Topic struct {
	Name    string
	Private bool
}
