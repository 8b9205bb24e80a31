package diagnose

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"pgcast/bridge"
	"pgcast/server/auth"
)

const checkTimeout = 10 * time.Second

// Installation is what a node is set up with.
type Installation struct {
	DatabaseURL, ListenURL string
	// ServerURL is the node that a test message goes through; empty leaves that check out.
	// Credential must have the role service_role there.
	ServerURL, Credential string
	// Roles are those that tokens may name besides the usual three.
	Roles []string
}

type doctor struct {
	Installation
	pool     *pgxpool.Pool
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
		d.run(ctx, "wake", d.wake)
		if d.ServerURL != "" {
			d.run(ctx, "round_trip", d.roundTrip)
		}
		d.run(ctx, "sending", d.sending)
		d.run(ctx, "partitions", d.partitions)
		d.run(ctx, "webhooks", d.webhooks)
	}
	d.run(ctx, "notify_queue", d.notifyQueue)
	d.run(ctx, "slots", d.slots)
	return report(d.findings)
}

// run records a check's findings, and reports whether none is a failure.
func (d *doctor) run(ctx context.Context, code string, check func(context.Context) ([]Finding, error)) bool {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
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

// orFine gives the findings, or if there are none says that all is well.
func orFine(findings []Finding, format string, args ...any) ([]Finding, error) {
	if findings == nil {
		return one(fine(format, args...))
	}
	return findings, nil
}

var connectionFixes = map[string]string{
	"28P01": "Correct the role or password in DATABASE_URL. Special characters must be percent-encoded.",
	"28000": "Correct the role or sslmode in DATABASE_URL, or let this machine in through pg_hba.conf.",
	"3D000": "Correct the database's name in DATABASE_URL.",
	"53300": "Close idle connections, or raise max_connections.",
}

func (d *doctor) connection(ctx context.Context) ([]Finding, error) {
	config, err := bridge.ParseURL("DATABASE_URL", d.DatabaseURL)
	if err != nil {
		return one(refusal(err))
	}
	if d.pool, err = bridge.NewPool(config, 1); err != nil {
		return nil, err
	}
	var version, database, role string
	err = d.pool.QueryRow(ctx, "select split_part(current_setting('server_version'), ' ', 1), current_database(), session_user").
		Scan(&version, &database, &role)
	if err != nil {
		return one(failure("%v", err).fix("%s", cmp.Or(connectionFixes[bridge.SQLState(err)],
			"Check that Postgres is running, and the host, port and sslmode in DATABASE_URL.")))
	}
	return one(fine("Postgres %s, database %s, role %s.", version, database, role))
}

// refusal splits one of the bridge's errors, which have the form "problem: fix".
func refusal(err error) Finding {
	problem, fix, _ := strings.Cut(err.Error(), ": ")
	return failure("%s", problem).fix("%s", cmp.Or(fix, "Correct it and try again."))
}

func (d *doctor) primary(ctx context.Context) ([]Finding, error) {
	var standby, readOnly bool
	switch err := d.pool.QueryRow(ctx, "select pg_is_in_recovery(), current_setting('transaction_read_only')::boolean").Scan(&standby, &readOnly); {
	case err != nil:
		return nil, err
	case standby:
		return one(failure("The server is a standby, and pgcast needs the primary.").
			fix("Point DATABASE_URL at the primary, or list both hosts and add target_session_attrs=read-write."))
	case readOnly:
		return one(failure("Transactions are read-only.").
			fix("Turn default_transaction_read_only off for this role and database. A managed Postgres may turn it on when its disk is full."))
	}
	return one(fine("The server accepts writes."))
}

func (d *doctor) pooler(ctx context.Context) ([]Finding, error) {
	conn, err := d.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	// A pooler makes up the pid that it announces.
	if err := conn.QueryRow(ctx, "select pg_backend_pid() <> $1::bigint", conn.Conn().PgConn().PID()).Scan(&d.pooled); err != nil {
		return nil, err
	}
	if d.pooled {
		return one(fine("DATABASE_URL leads to a pooler."))
	}
	return one(fine("DATABASE_URL leads straight to Postgres."))
}

// schema makes the checks that a node makes when it starts.
func (d *doctor) schema(ctx context.Context) ([]Finding, error) {
	b, err := bridge.Open(ctx, bridge.Config{DatabaseURL: d.DatabaseURL, ProbeConnections: 1, HistoryConnections: 1}, slog.New(slog.DiscardHandler))
	if bridge.SQLState(err) != "" || ctx.Err() != nil {
		return nil, err
	} else if err != nil {
		return one(refusal(err))
	}
	b.Close()
	var version int
	if err := d.pool.QueryRow(ctx, "select realtime.schema_version()").Scan(&version); err != nil {
		return nil, err
	}
	return one(fine("The realtime schema is at version %d, which this pgcast serves.", version))
}

func (d *doctor) grants(ctx context.Context) (findings []Finding, err error) {
	var guarded, feedIsOpen bool
	if err := d.pool.QueryRow(ctx, `select relrowsecurity, has_function_privilege('public', 'realtime.read_page'::regproc, 'execute')
		from pg_class where oid = 'realtime.messages'::regclass`).Scan(&guarded, &feedIsOpen); err != nil {
		return nil, err
	}
	if feedIsOpen {
		return one(failure("Any role may call the bridge's functions, which read every message. A restore without privileges does that.").
			fix("Run `pgcast migrate`."))
	}
	if !guarded {
		findings = append(findings, failure("Row-level security is off on realtime.messages, so every private topic is open.").
			fix("As the owner: alter table realtime.messages enable row level security;"))
	}
	roles := append([]string{auth.RoleAnon, auth.RoleAuthenticated, auth.RoleService}, d.Roles...)
	for _, role := range roles {
		problems, err := checkRole(ctx, d.pool, role)
		if err == nil && report(problems).OK {
			findings = append(findings, problems...)
			problems, err = d.rightsOf(ctx, role)
		}
		if findings = append(findings, problems...); err != nil {
			return findings, err
		}
	}
	return orFine(findings, "The bridge can try policies as %s.", strings.Join(roles, ", "))
}

func (d *doctor) rightsOf(ctx context.Context, role string) ([]Finding, error) {
	var name string
	var mayRead, exempt bool
	err := d.pool.QueryRow(ctx, `
		select quote_ident(rolname), has_schema_privilege(r.oid, 'realtime', 'usage') and has_table_privilege(r.oid, c.oid, 'select'),
			rolsuper or rolbypassrls or pg_has_role(r.oid, relowner, 'usage')
		from pg_roles r, pg_class c where rolname = $1 and c.oid = 'realtime.messages'::regclass`, role).Scan(&name, &mayRead, &exempt)
	switch {
	case err != nil:
		return nil, err
	case !mayRead:
		return one(failure("Role %s may not read realtime.messages, so its clients get no private topic.", name).
			fix("As the owner: grant usage on schema realtime to %[1]s; grant select on realtime.messages to %[1]s;", name))
	case exempt && role != auth.RoleService:
		return one(failure("Policies do not apply to role %s, so its clients get every private topic.", name).
			fix("As an administrator: alter role %s nosuperuser nobypassrls; and revoke the schema's owner from it.", name))
	}
	return nil, nil
}
