package bridge

import (
	"errors"
	"fmt"

	"pgcast/internal/database"
)

var (
	// ErrGap means that rows after a cursor have expired, or that a restore or a failover lost them.
	ErrGap = errors.New("some messages can no longer be read")
	// ErrReload means that a watched table changed in a way that events cannot describe.
	ErrReload = errors.New("the rows of a watched table must be loaded again")
	// ErrBusy means that a queue is full; a later attempt may succeed.
	ErrBusy = errors.New("too many requests are waiting for the database")
)

// PolicyError is a failure inside a policy, as opposed to a denial or a lost connection.
type PolicyError struct{ SQLState, Message string }

func (e *PolicyError) Error() string {
	return fmt.Sprintf("%s (SQLSTATE %s)", e.Message, e.SQLState)
}

// RoleUnavailable reports whether no policy was tried, because the node has no database role for
// the client. The message then says why, and may be shown to the client.
func (e *PolicyError) RoleUnavailable() bool { return e.SQLState == "0P000" }

// Temporary reports whether the policy was interrupted, and so gave no answer: by a timeout,
// a lack of resources, a conflict with another transaction, or a failover.
func (e *PolicyError) Temporary() bool {
	class := e.SQLState[:2]
	return class == "57" || class == "53" || class == "40" || e.SQLState == "55P03" || e.SQLState == database.ReadOnly
}
