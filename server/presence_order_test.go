//go:build unix

package server_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
)

func TestNoChangeOfPresenceComesBeforeTheState(t *testing.T) {
	db, node := start(t)
	other := apptest.Serve(t, db)
	awaitReadiness(t, other, http.StatusOK, "ok")
	member, newcomer := node.Dial(v2), node.Dial(v2)
	member.Join("a", "", object{"presence": object{"key": "ann", "enabled": false}})

	thaw := other.Freeze() // The state waits for the members on that node.
	newcomer.Join("a", "", withPresence("bob", false))
	track(member, object{})
	member.Expect("presence_diff")
	thaw()
	if newcomer.Expect("presence_state").Get("ann") == "" { // The wait has a limit.
		require.NotEmpty(t, newcomer.Expect("presence_diff").Get("joins.ann"))
	}
	member.Push("a", "phx_leave", nil)
	require.NotEmpty(t, newcomer.Expect("presence_diff").Get("leaves.ann"))
}
