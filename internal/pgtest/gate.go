package pgtest

import "sync"

// A Gate holds a transaction at a chosen point, so that a test can act at exactly that point.
type Gate struct {
	db *DB
	// Open lets through the transaction that waits, and all later ones.
	Open func()
}

// NewGate makes a trigger function, public.gate, that waits until the gate opens. kind is trigger or event_trigger.
func (db *DB) NewGate(kind string) *Gate {
	db.t.Helper()
	db.Exec("create function public.gate() returns " + kind + ` language plpgsql set lock_timeout = 0 as $$ begin
		perform pg_advisory_xact_lock_shared(1);` + map[string]string{"trigger": "return null;"}[kind] + "end $$")
	return &Gate{db, sync.OnceFunc(db.Begin("select pg_advisory_xact_lock(1)"))}
}

// Await returns the pid of the backend that has come to the gate.
func (g *Gate) Await() int {
	g.db.t.Helper()
	const waiting = ` from pg_locks where locktype = 'advisory' and not granted
		and database = (select oid from pg_database where datname = current_database())`
	g.db.Await("select count(*) > 0" + waiting)
	return Value[int](g.db, "select pid"+waiting)
}
