//go:build unix

package apptest

import (
	"syscall"

	"github.com/stretchr/testify/require"
)

// Freeze halts the process with its connections open, as a paused machine would, until thaw is called or the test ends.
func (p *Process) Freeze() (thaw func()) {
	p.t.Helper()
	require.NoError(p.t, p.Signal(syscall.SIGSTOP))
	thaw = func() { _ = p.Signal(syscall.SIGCONT) }
	p.t.Cleanup(thaw)
	return thaw
}
