// Package chaos runs three nodes on one Postgres under seeded faults, and checks what every
// client and webhook receiver saw against what was committed.
//
//	go build -o . ./cmd/...
//	./pgcast-bench chaos --pgcast ./pgcast --messages 1000000 --faults 100 --rate 5000
//
// It needs Linux and an installed Postgres, and uses only loopback. The product has no hooks
// for it: faults come from signals, and from proxies on both sides of each node.
//
// # The load
//
//   - Eight writers send to 16 topics. Two keep their transactions open for seconds. One
//     transaction in ten rolls back, as does one statement in twenty through a savepoint.
//   - 60 clients use both Phoenix versions and server-sent events, and resume on a random node. Six
//     have no right to their topic and present other clients' cursors. Six more lose theirs halfway.
//   - Six clients keep a live table, in pages of seven rows, while two writers move balances between
//     its rows and now and then truncate and refill it. Every state must add up, and the last must be
//     the table.
//   - Two webhook receivers fail one request in 500.
//
// # The faults
//
// A node is killed, or all are restarted in turn. Postgres crashes and recovers. A node's database
// connections are cut, stalled for up to 12 s, swallowed for up to 20 s, or lose their notifications.
// A node's clients are cut or stalled, and one stops reading under a burst of 18 MB. --seed decides
// the faults, which overlap, though timing still differs from run to run. Failovers, restores and
// poolers are left to server/failover_test.go and server/pooler_test.go.
//
// # The check
//
// Each statement that sends also writes to an ordinary table. At the end that table is compared with
// what each client and receiver saw, and any violation makes the exit status 1. No fault here loses
// history, so a gap is a violation too. To see the check fail, break the installed SQL with --sql, as
// this package's test does.
//
// # The soak
//
//	./pgcast-bench chaos --pgcast ./pgcast --soak 20m --rate 100 --faults 40
//
// A soak has the same checks, and adds short connections that subscribe to new topics, track presence,
// broadcast and leave. It restarts no node, since that would hide a leak. It fails if the last quarter's
// median is above the second's by a tenth plus, for each node, 10 goroutines, 10 files, 0.5 MB of live
// heap or 8 MB of resident memory.
package chaos
