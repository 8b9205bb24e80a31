package diagnose

import (
	"context"
	"strings"
)

// definers looks at users' SECURITY DEFINER functions that send or that decide access, since any login can lead them astray.
func (d *doctor) definers(ctx context.Context) ([]Finding, error) {
	type definer struct {
		Name, Owner string
		// Path is its search_path setting without pg_temp, and PathIsSafe whether that ends with pg_temp.
		Path                      string
		PathIsSafe, IsOpenTrigger bool
	}
	findings, err := each(ctx, d, `
		select p.oid::regprocedure::text, proowner::regrole::text,
			coalesce(nullif(btrim(regexp_replace(path, '""|\mpg_temp\M,?', '', 'g'), ', '), ''), case when path is null then 'public' else 'pg_catalog' end),
			prosqlbody is not null or coalesce(path ~ ', *pg_temp$', false),
			prorettype = 'trigger'::regtype and has_function_privilege('public', p.oid, 'execute')
		from pg_proc p left join lateral (select substr(setting, 13) from unnest(proconfig) setting where starts_with(setting, 'search_path=')) s(path) on true
		where prosecdef and pronamespace not in (select oid from pg_namespace where nspname in ('realtime', 'realtime_supabase') or starts_with(nspname, 'pg_temp'))
			and (prosrc ~* '\mrealtime"?\s*\.' or exists (
				select from pg_depend join pg_policy policy on (policy.tableoid, policy.oid) = (classid, objid)
				where refobjid = p.oid and polrelid in ('realtime.messages'::regclass, 'realtime.channels'::regclass)))
		order by 1`, func(f definer) []Finding {
		var risks, statements []string
		if !f.PathIsSafe {
			risks = append(risks, "its search path lets any login's temporary types run code as that role")
			statements = append(statements, "alter function "+f.Name+" set search_path = "+f.Path+", pg_temp;")
		}
		if f.IsOpenTrigger {
			risks = append(risks, "any login may attach it to a table of its own, and so send")
			statements = append(statements, "revoke execute on function "+f.Name+" from public;")
		}
		if risks == nil {
			return nil
		}
		return []Finding{warning("Function %s runs as %s, and %s.", f.Name, f.Owner, strings.Join(risks, ", and ")).
			fix("As its owner: %s", strings.Join(statements, " "))}
	})
	return orFine(findings, err, "No SECURITY DEFINER function that uses pgcast is open to other roles.")
}

// sharedRoles finds logins that can read every message both here and in another database, because roles belong to the whole server.
func (d *doctor) sharedRoles(ctx context.Context) ([]Finding, error) {
	type overlap struct{ Here, Others, Logins string }
	findings, err := each(ctx, d, `
		select quote_ident(current_database()), string_agg(distinct quote_ident(datname), ', '), string_agg(distinct quote_ident(rolname), ', ')
		from pg_database other, pg_roles login
		where datname <> current_database() and datallowconn
			-- An install grants this role its functions.
			and other.oid in (select dbid from pg_shdepend where refobjid = to_regrole('pgcast_bridge') and classid = 'pg_proc'::regclass)
			and rolcanlogin and not rolsuper and pg_has_role(login.oid, to_regrole('service_role')::oid, 'member')
			and has_database_privilege(login.oid, other.oid, 'connect') and has_database_privilege(login.oid, current_database(), 'connect')
		having count(*) > 0`, func(o overlap) []Finding {
		return []Finding{warning("These logins can read and send every message both here and in %s, since the databases of a server share pgcast's roles: %s.", o.Others, o.Logins).
			fix("If the databases must not trust each other, give each its own logins, and close each to the others'. For this one, "+
				"grant connect to every role that needs it, and then, as its owner: revoke connect on database %s from public;", o.Here)}
	})
	return orFine(findings, err, "No login reaches the messages of both this database and another.")
}

// sandbox checks for the privilege that keeps a policy from acting as the node's login.
func (d *doctor) sandbox(ctx context.Context) ([]Finding, error) {
	type lack struct{ Database, Roles string }
	findings, err := each(ctx, d, `
		select quote_ident(current_database()), string_agg(quote_ident(rolname), ', ' order by rolname) from pg_roles
		where (rolname = session_user or rolname in (select realtime._usable_role(unnest('{anon,authenticated,service_role}'::text[])))
				or (rolname <> 'pgcast_bridge' and not starts_with(rolname, 'pg_') and pg_has_role(to_regrole('pgcast_bridge')::oid, oid, 'member')))
			and not has_database_privilege(oid, current_database(), 'temporary')
		having count(*) > 0`, func(l lack) []Finding {
		return []Finding{warning("Without the TEMPORARY privilege for %s, code that a policy reaches can act as the node's login.", l.Roles).
			fix("As the database's owner: grant temporary on database %s to %s;", l.Database, l.Roles)}
	})
	return orFine(findings, err, "Policies run in a sandbox, with the client's role alone.")
}

// leftovers finds what keeps an earlier version's functions from being dropped.
func (d *doctor) leftovers(ctx context.Context) ([]Finding, error) {
	type user struct{ Name string }
	return each(ctx, d, "select * from realtime._users_of_retired()", func(u user) []Finding {
		return []Finding{warning("An earlier pgcast's internal functions are kept, because %s uses one.", u.Name).
			fix("If pgcast generated it, have its table's owner call realtime.watch or realtime.enable_changes again. Otherwise rewrite it.")}
	})
}
