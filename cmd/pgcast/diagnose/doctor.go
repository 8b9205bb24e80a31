package diagnose

import (
	"context"
	"time"

	"pgcast/internal/database"
)

// checkTimeout is what a check has besides the installation's Wait.
const checkTimeout = 10 * time.Second

// Installation is what a node is set up with.
type Installation struct {
	DatabaseURL, ListenURL string
	// ServerURL is the node that a test message goes through; empty leaves that check out.
	// Credential must have the role service_role there.
	ServerURL, Credential string
	// Roles are those that tokens may name besides the usual three.
	Roles []string
	// Wait is how long a test message or notification may take.
	Wait time.Duration
}

type doctor struct {
	Installation
	pool     *database.Pool
	pooled   bool
	findings []Finding
}

// Doctor checks an installation. It leaves out the checks that an earlier failure makes pointless.
// All that it writes is one message, to a private topic with a random name, which webhooks ignore.
func Doctor(ctx context.Context, installation Installation) Report {
	d := &doctor{Installation: installation}
	defer func() {
		if d.pool != nil {
			d.pool.Close()
		}
	}()
	if !d.run(ctx, "connection", d.connection) || !d.run(ctx, "primary", d.primary) {
		return report(d.findings)
	}
	d.run(ctx, "pooler", d.pooler)
	if d.run(ctx, "schema", d.schema) {
		d.run(ctx, "grants", d.grants)
		d.run(ctx, "sandbox", d.sandbox)
		d.run(ctx, "definers", d.definers)
		d.run(ctx, "shared_roles", d.sharedRoles)
		d.run(ctx, "leftovers", d.leftovers)
		d.run(ctx, "wake", d.wake)
		if d.ServerURL != "" {
			d.run(ctx, "round_trip", d.roundTrip)
		}
		d.run(ctx, "sending", d.sending)
		d.run(ctx, "live_tables", d.liveTables)
		d.run(ctx, "partitions", d.partitions)
		d.run(ctx, "webhooks", d.webhooks)
	}
	d.run(ctx, "notify_queue", d.notifyQueue)
	d.run(ctx, "slots", d.slots)
	return report(d.findings)
}

// run records a check's findings, and reports whether none is a failure.
func (d *doctor) run(ctx context.Context, code string, check func(context.Context) ([]Finding, error)) bool {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout+d.Wait)
	defer cancel()
	findings, err := check(ctx)
	if err != nil {
		findings = append(findings, failure("The check could not finish: %v", err).
			fix("Run `pgcast migrate`, which puts back pgcast's functions and grants, and try again."))
	}
	for _, finding := range findings {
		d.findings = append(d.findings, finding.as(code))
	}
	return report(findings).OK
}

func one(finding Finding) ([]Finding, error) { return []Finding{finding}, nil }

// orFine passes on what a check found, or if that is nothing says that all is well.
func orFine(findings []Finding, err error, format string, args ...any) ([]Finding, error) {
	if findings == nil && err == nil {
		return one(fine(format, args...))
	}
	return findings, err
}
