// Package nonblock reads and writes sockets with system calls that Go's scheduler is not told of.
//
// An ordinary system call might block, so in an idle process it wakes the runtime's monitor thread,
// which then polls for a while. A node is idle before each message, unless it is very busy, and that
// thread took a quarter of its CPU time. Go's sockets never block, so their calls need no monitor.
package nonblock
