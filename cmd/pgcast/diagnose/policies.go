package diagnose

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"pgcast/bridge"
)

// channelSwitch is the shipped policy that closes disabled channels.
const channelSwitch = "_pgcast_enabled"

// policy is a policy on realtime.messages for the command that a trial runs.
type policy struct {
	Name, Condition string
	// Applies is false if the policy is for other roles.
	Permissive, Applies bool
	// BlankColumns are those that it reads and the trial row leaves blank.
	// GuardedTables are those that it reads and that have row-level security.
	BlankColumns, GuardedTables []string

	passes bool
	err    *bridge.PolicyError
}

func (p policy) shipped() bool { return strings.HasPrefix(strings.TrimLeft(p.Name, "_~"), "pgcast_") }

// policies tries each policy alone, since a check gives only their joint answer.
func (t *trial) policies(ctx context.Context) ([]policy, error) {
	rows, _ := t.tx.Query(ctx, `
		select polname, pg_get_expr(condition, polrelid), polpermissive,
			exists (select from unnest(polroles) role where case when role = 0 then true else pg_has_role($1::name, role, 'usage') end),
			array(select distinct attname::text from pg_depend join pg_attribute on (attrelid, attnum) = (refobjid, refobjsubid)
				where classid = p.tableoid and objid = p.oid and refobjid = polrelid and attname not in ('topic', 'extension', 'private')),
			array(select distinct c.oid::regclass::text from pg_depend join pg_class c on (c.tableoid, c.oid) = (refclassid, refobjid)
				where classid = p.tableoid and objid = p.oid and refobjid <> polrelid and relrowsecurity)
		from pg_policy p, lateral (select case when $2 then coalesce(polwithcheck, polqual) else polqual end) c(condition)
		where polrelid = 'realtime.messages'::regclass and condition is not null and polname <> '~pgcast_read_check'
			and polcmd::text in ('*', case when $2 then 'a' else 'r' end)
		order by polname`, t.acting, t.Write)
	policies, err := pgx.CollectRows(rows, pgx.RowToStructByPos[policy])
	for i := 0; err == nil && i < len(policies); i++ {
		if policies[i].Applies {
			err = t.try(ctx, &policies[i])
		}
	}
	return policies, err
}

// try runs a policy's own condition on a row like the trial row. As text, a condition
// needs USAGE on the schemas that it names, so it can fail here and not in a node's check.
func (t *trial) try(ctx context.Context, p *policy) error {
	savepoint, err := t.tx.Begin(ctx)
	if err != nil {
		return err
	}
	p.passes, err = t.evaluate(ctx, savepoint, p.Condition)
	if raised, ok := errors.AsType[*pgconn.PgError](err); ok {
		p.err, err = &bridge.PolicyError{SQLState: raised.Code, Message: raised.Message}, nil
	}
	if err := errors.Join(err, savepoint.Rollback(ctx)); err != nil {
		return fmt.Errorf("policy %q: %w", p.Name, err)
	}
	return nil
}

// evaluate runs a condition in the role's sandbox, as a node would, so that it cannot act as this login.
func (t *trial) evaluate(ctx context.Context, tx pgx.Tx, condition string) (passes bool, err error) {
	query := `select (` + condition + `) is true from pg_catalog.jsonb_populate_record(null::realtime.messages,
		pg_catalog.jsonb_build_object('topic', $1::pg_catalog.text, 'extension', $2::pg_catalog.text,
			'private', true, 'id', pg_catalog.gen_random_uuid(), 'inserted_at', pg_catalog.now(), 'updated_at', pg_catalog.now())) messages`
	var sandbox *string
	err = tx.QueryRow(ctx, `select realtime._sandbox($1, 'condition', 'text, text, text', 'boolean',
		'declare passes boolean; begin execute $3 into passes using $1, $2; return passes; end')`, t.acting).Scan(&sandbox)
	if err == nil {
		_, err = tx.Exec(ctx, "select set_config('role', $1, true), realtime._set_client($2, $3, $4, $5, $6)", t.acting, t.Role, t.Claims, t.Subject, t.Headers, t.Topic)
	}
	if err == nil {
		_, err = tx.Exec(ctx, loginPath)
	}
	switch {
	case err != nil:
	case sandbox == nil:
		err = tx.QueryRow(ctx, query, t.Topic, t.Extension).Scan(&passes)
	default:
		err = tx.QueryRow(ctx, "select "+*sandbox+"($1, $2, $3)", t.Topic, t.Extension, query).Scan(&passes)
	}
	return passes, err
}

// only returns the policies that match, or nil.
func only(policies []policy, match func(policy) bool) (matching []policy) {
	for _, p := range policies {
		if match(p) {
			matching = append(matching, p)
		}
	}
	return matching
}

func names(policies []policy) string {
	var all []string
	for _, p := range policies {
		switch p.Name {
		case "_pgcast_read", "_pgcast_write":
			all = append(all, "its channel or the token's pgcast claim")
		case "~pgcast_stand_in":
			all = append(all, "the secret key's own rights")
		default:
			all = append(all, "policy "+strconv.Quote(p.Name))
		}
	}
	return strings.Join(all, " and ")
}
