package diagnose

import (
	"context"
	"slices"
	"strings"

	"pgcast/server/auth"
)

// standIn is the role that policies are tried as where a client role could not be made.
const standIn = "pg_database_owner"

func (d *doctor) grants(ctx context.Context) (findings []Finding, err error) {
	var guarded, feedIsOpen bool
	if err := d.QueryRow(ctx, `select relrowsecurity, has_function_privilege('public', 'realtime._read_page'::regproc, 'execute')
		from pg_class where oid = 'realtime.messages'::regclass`).Scan(&guarded, &feedIsOpen); err != nil {
		return nil, err
	}
	if feedIsOpen {
		return one(failure("Any role may call the node's functions, which read every message. A restore without privileges does that.").
			fix("Run `pgcast migrate`."))
	}
	if !guarded {
		findings = append(findings, failure("Row-level security is off on realtime.messages, so every private topic is open.").
			fix("As the owner: alter table realtime.messages enable row level security;"))
	}
	roles := append([]string{auth.RoleAnon, auth.RoleAuthenticated, auth.RoleService}, d.Roles...)
	for _, role := range roles {
		acting, problems, err := checkRole(ctx, d, role)
		if acting == standIn {
			problems = []Finding{warning("The install could not make the client roles, so policies are tried as %s. "+
				"They cannot name a role, and postgres_changes is refused.", standIn).fix(installRoles)}
		} else if err == nil && report(problems).OK {
			findings = append(findings, problems...)
			problems, err = d.rightsOf(ctx, role)
		}
		if findings = append(findings, problems...); err != nil {
			return findings, err
		}
	}
	return orFine(slices.Compact(findings), nil, "A node can try policies as %s.", strings.Join(roles, ", "))
}

func (d *doctor) rightsOf(ctx context.Context, role string) ([]Finding, error) {
	var name string
	var mayRead, exempt bool
	err := d.QueryRow(ctx, `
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

const installRoles = "Run `pgcast migrate`, have an administrator run the statements that it prints, and run it again."

// checkRole returns the database role that a node tries a client role's policies as, and what keeps it from doing so.
func checkRole(ctx context.Context, db querier, role string) (acting string, problems []Finding, err error) {
	var name, login string
	var bridgeExists, exists, isClient bool
	err = db.QueryRow(ctx, `
		select quote_ident($1), quote_ident(session_user), to_regrole('pgcast_bridge') is not null, r.oid is not null,
			coalesce(realtime._usable_role($1), ''),
			pg_has_role(to_regrole('pgcast_bridge')::oid, r.oid, 'member') is true
		from (select) one left join pg_roles r on r.rolname = $1`, role).Scan(&name, &login, &bridgeExists, &exists, &acting, &isClient)
	grant := "grant " + name + " to pgcast_bridge;"
	var finding Finding
	switch {
	case err != nil || acting == standIn || (acting != "" && isClient):
		return acting, nil, err
	case !bridgeExists:
		finding = failure("The install could not make pgcast's roles, so clients get no private topic.").fix(installRoles)
	case !exists:
		finding = failure("The database has no role %s, so its clients get no private topic.", name).
			fix("As an administrator: create role %s nologin; %s Then run `pgcast migrate`.", name, grant)
	case acting == "":
		if isClient {
			grant = "grant pgcast_bridge to " + login + ";"
		}
		finding = failure("The node's login, %s, cannot become role %s to try its policies.", login, name).fix("As an administrator: %s", grant)
	default:
		finding = warning("Role %s is not granted to pgcast_bridge, so channels and the pgcast claim give it nothing.", name).
			fix("As an administrator: %s", grant)
	}
	return acting, []Finding{finding.as("role_unavailable")}, nil
}
