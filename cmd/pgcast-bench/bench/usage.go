package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
)

var epoch = time.Now()

// now is the one monotonic clock of senders and readers.
func now() time.Duration { return time.Since(epoch) }

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// usage is elapsed time and CPU time, in seconds.
type usage struct{ wall, server, postgres, load float64 }

// measure runs the timed part of a trial and records what it used.
func (t *trial) measure(ctx context.Context, timed func() error) error {
	var profile errgroup.Group
	if t.profileURL != "" {
		profile.Go(func() error { return t.saveProfile(ctx) })
	}
	before, beforeErr := t.used()
	err := timed()
	after, afterErr := t.used()
	t.outcome.usage = usage{
		wall:     after.wall - before.wall,
		server:   after.server - before.server,
		postgres: after.postgres - before.postgres,
		load:     after.load - before.load,
	}
	return errors.Join(err, beforeErr, afterErr, profile.Wait())
}

func (t *trial) used() (usage, error) {
	self, selfErr := processStat(os.Getpid())
	postgres, postgresErr := t.cluster.cpuSeconds()
	server, serverErr := t.sumOverServers(procfs.ProcStat.CPUTime)
	return usage{wall: now().Seconds(), server: server, postgres: postgres, load: self.CPUTime()},
		errors.Join(selfErr, postgresErr, serverErr)
}

func (t *trial) residentBytes() (float64, error) {
	return t.sumOverServers(func(stat procfs.ProcStat) float64 { return float64(stat.ResidentMemory()) })
}

// peakResidentBytes is the most that the first server has held since it started.
func (t *trial) peakResidentBytes() (float64, error) {
	p, err := procfs.NewProc(t.processes[0].Pid())
	if err != nil {
		return 0, err
	}
	status, err := p.NewStatus()
	return float64(status.VmHWM), err
}

func (t *trial) sumOverServers(pick func(procfs.ProcStat) float64) (float64, error) {
	var sum float64
	for _, p := range t.processes {
		stat, err := processStat(p.Pid())
		if err != nil {
			return 0, err
		}
		sum += pick(stat)
	}
	return sum, nil
}

func processStat(pid int) (procfs.ProcStat, error) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return p.Stat()
}

func (t *trial) saveProfile(ctx context.Context) error {
	url := fmt.Sprintf("%s?seconds=%.0f", t.profileURL, math.Ceil(t.cfg.Duration.Seconds()))
	profile, err := t.request(ctx, httpCall{method: http.MethodGet, url: url, status: http.StatusOK})
	if err != nil {
		return fmt.Errorf("fetch CPU profile: %w", err)
	}
	if err := os.MkdirAll(t.cfg.ProfileDir, 0o750); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(t.cfg.ProfileDir, strings.ReplaceAll(t.name, " ", "-")+".pprof"), profile, 0o600)
}
