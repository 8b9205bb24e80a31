// Package panics keeps a bug in one connection, request or job from ending the whole node.
//
// Every goroutine and timer of a node runs its work under [Catch] or [Restart]. That is only safe if
// the work unwinds cleanly, so a lock that is held across a call is released by defer, and whoever
// waits for the work is answered by defer or from Catch's error.
package panics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"

	"github.com/prometheus/client_golang/prometheus"

	"pgcast/internal/wait"
)

// ErrPanicked is the result of work that panicked. The details are only in the log.
var ErrPanicked = errors.New("internal error; the node's log has the details")

// Count is the number of panics by where they happened. Like the Go runtime's own metrics, it belongs to the process.
var Count = prometheus.NewCounterVec(prometheus.CounterOpts{
	Name: "pgcast_panics_total", Help: "Bugs that ended a connection, request, webhook attempt or background job.",
}, []string{"where"})

// The metric is there from the start, so that an alert on its increase has something to compare with.
func init() { Count.WithLabelValues("connection") }

// Catch calls work, and returns [ErrPanicked] if it panics. The panic is counted under where,
// which must be a constant, and is logged with its stack to the default logger.
func Catch(where string, work func()) (err error) {
	defer func() {
		if value := recover(); value != nil {
			Count.WithLabelValues(where).Inc()
			slog.Error("recovered from a panic; please report it", "where", where, "panic", fmt.Sprint(value), "stack", string(debug.Stack()))
			err = ErrPanicked
		}
	}()
	work()
	return nil
}

// Try is [Catch] for work that can also fail by itself.
func Try(where string, work func() error) (err error) {
	if panicked := Catch(where, func() { err = work() }); panicked != nil {
		return panicked
	}
	return err
}

// Restart runs a job until it returns. After a panic it starts the job again, with a pause that grows, unless ctx has ended.
func Restart(ctx context.Context, where string, job func(context.Context)) {
	var backoff wait.Backoff
	for Catch(where, func() { job(ctx) }) != nil && ctx.Err() == nil {
		backoff.Wait(ctx)
	}
}
