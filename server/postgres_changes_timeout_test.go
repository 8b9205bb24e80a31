package server_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAJoinWaitsForItsTableAsLongAsItAsksTo(t *testing.T) {
	db, node := start(t)
	db.Exec("create table busy (id int primary key); grant select on busy to anon")
	commit := db.Begin("insert into busy values (1)")
	db.Exec("alter publication supabase_realtime add table busy")
	waiting := func(milliseconds int) object {
		return object{"postgres_changes": []object{{"table": "busy"}}, "postgres_changes_options": object{"wait": true, "timeout": milliseconds}}
	}

	patient := node.Dial(v1)
	ref := patient.Push("db", "phx_join", object{"config": waiting(20_000)})
	// This outlasts both the default and one check of the binding.
	requireRefused(t, node.Dial(v1).TryJoin("db", "", waiting(10_500)), "PostgresChangesSubscribeTimeout")
	commit()
	require.Equal(t, "ok", patient.Reply(ref).Get("status"))
}
