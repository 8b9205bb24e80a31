package diagnose

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"pgcast/bridge"
	"pgcast/bridge/authz"
)

const loginPath = "set local search_path to default"

// trial is one policy check, in a transaction that will be rolled back.
type trial struct {
	tx pgx.Tx
	authz.Probe
	// acting is the database role that the policies are tried as.
	acting string
}

func (t *trial) action() string {
	verb := "read"
	if t.Write {
		verb = "write"
	}
	return fmt.Sprintf("%s %s on the private topic %q", verb, t.Extension, t.Topic)
}

func (t *trial) explain(ctx context.Context) ([]Finding, error) {
	acting, findings, err := checkRole(ctx, t.tx, t.Role)
	if err != nil || !report(findings).OK {
		return findings, err
	}
	t.acting = acting
	var verdict string
	// Policies' helpers get the login's own search path, as they do in a node.
	if _, err := t.tx.Exec(ctx, loginPath); err != nil {
		return nil, err
	}
	if err := t.tx.QueryRow(ctx, "select (realtime._check_policies(array[$1], array[$2], array[$3], array[$4], array[$5], array[$6], array[$7::boolean]))[1]",
		t.Role, t.Claims, t.Subject, t.Headers, t.Topic, t.Extension, t.Write).Scan(&verdict); err != nil {
		return nil, err
	}
	if _, err := t.tx.Exec(ctx, pinPath); err != nil {
		return nil, err
	}
	policies, err := t.policies(ctx)
	if err != nil {
		return nil, err
	}

	switch state, message, _ := strings.Cut(verdict, " "); state {
	case "allowed":
		return append(findings, t.allowed(policies)), nil
	case "denied":
		return append(findings, t.denied(policies)...), nil
	default:
		finding, err := t.failed(ctx, &bridge.PolicyError{SQLState: state, Message: message}, policies)
		return append(findings, finding), err
	}
}

func (t *trial) allowed(policies []policy) Finding {
	text := fmt.Sprintf("Role %s may %s", t.Role, t.action())
	if granting := only(policies, func(p policy) bool { return p.Permissive && p.passes }); granting != nil {
		text += ", by " + names(granting)
	}
	return fine("%s.", text).as("allowed")
}

// denied names everything that stands in the way, so that one fix does not just uncover the next.
func (t *trial) denied(policies []policy) (findings []Finding) {
	granted := slices.ContainsFunc(policies, func(p policy) bool { return p.Permissive && p.passes })
	for _, p := range only(policies, func(p policy) bool { return !p.Permissive && p.Applies && !p.passes }) {
		switch {
		case p.Name == channelSwitch:
			findings = append(findings, failure("The channel that decides for %q is disabled, which closes it to clients.", t.Topic).
				as("channel_disabled").fix("As the owner: update realtime.channels set enabled = true where id = (realtime._channel_of(%s)).id; "+
				"That reopens every topic of that channel to those whom its access or a policy admits.", literal(t.Topic)))
		case p.err == nil:
			findings = append(findings, failure("The restrictive policy %q is false, and overrides every other: %s", p.Name, p.Condition).
				as("restrictive_policy").fix("Change or drop it.%s", t.pitfalls(p)))
		case granted:
			findings = append(findings, failure("The restrictive policy %q may be what refuses. It cannot be tried alone: %s", p.Name, p.err.Message).
				as("restrictive_policy").fix("Check its condition: %s", p.Condition))
		}
	}
	own := only(policies, func(p policy) bool { return p.Permissive && p.Applies && !p.shipped() })
	if !granted && own == nil {
		findings = append(findings, t.noPolicy(policies))
	} else if !granted {
		for _, p := range own {
			format := "Policy %q is false, so it does not let role %s %s: %s"
			if p.err != nil {
				format = "Policy %q cannot be tried alone, and may be why role %s may not %s: %s"
			}
			findings = append(findings, failure(format, p.Name, t.Role, t.action(), p.Condition).
				as("policy_false").fix("Check the token's claims and the rows that the policy reads.%s", t.pitfalls(p)))
		}
	}
	if findings == nil {
		return []Finding{failure("Role %s may not %s, although each policy passes when tried alone.", t.Role, t.action()).
			as("policy_false").fix("Look for a policy whose answer changes from one call to the next.")}
	}
	return findings
}

func (t *trial) noPolicy(policies []policy) Finding {
	command, clause, access := "select", "using", "subscribe"
	if t.Write {
		command, clause, access = "insert", "with check", "publish"
	}
	// The suggested policy admits as few as the question allows, and says who they are.
	who, condition := t.Role, "realtime.topic() = "+literal(t.Topic)
	admits := "every client with role " + t.Role
	switch {
	case t.Subject != "":
		who, admits = t.Subject, fmt.Sprintf("only the subject %q", t.Subject)
		condition += " and realtime.subject() = " + literal(t.Subject)
	case t.Role == "anon":
		admits = "anyone who has the publishable key, signed in or not"
	}
	grantee := identifier(t.Role)
	if t.acting == standIn {
		grantee, condition = "public", condition+" and realtime.claims() ->> 'role' = "+literal(t.Role)
	}
	finding := failure("No policy lets role %s %s.", t.Role, t.action()).as("no_policy").
		fix("As the owner: create policy %s on realtime.messages for %s to %s %s (%s); That admits %s.",
			identifier(fmt.Sprintf("%s %s: %s", command, t.Topic, who)), command, grantee, clause, condition, admits)
	if others := only(policies, func(p policy) bool { return p.Permissive && !p.shipped() }); others != nil {
		finding.Summary += " For other roles there is " + names(others) + "."
	}
	if t.Role == "anon" {
		finding.Fix += " If the user is signed in, the client sent its key in place of their token."
	} else {
		finding.Fix += fmt.Sprintf(" Or list the topic in the token's pgcast claim. A channel with access '%s' would admit every signed-in user, "+
			"unless a policy on realtime.channels limits who sees it.", access)
	}
	return finding
}

var uuidPattern = regexp.MustCompile(`(?i)^[0-9a-f]{8}(-?[0-9a-f]{4}){4}[0-9a-f]{8}$`)

// pitfalls lists the usual surprises that could make a policy false.
func (t *trial) pitfalls(p policy) (text string) {
	if len(p.BlankColumns) > 0 {
		text += fmt.Sprintf(" It reads %s, but a client is checked on a row that has only topic, extension and private.", strings.Join(p.BlankColumns, ", "))
	}
	if len(p.GuardedTables) > 0 {
		text += fmt.Sprintf(" Row-level security on %s applies to role %s here too, and may hide those rows.", strings.Join(p.GuardedTables, ", "), t.Role)
	}
	if strings.Contains(p.Condition, "auth.uid()") && !uuidPattern.MatchString(t.Subject) {
		text += " The subject is no UUID, so auth.uid() is NULL: use realtime.subject()."
	}
	return text
}

var permissionDenied = regexp.MustCompile(`^permission denied for (?:materialized |foreign )?(table|view|sequence|function|schema) (.+)$`)

func (t *trial) failed(ctx context.Context, problem *bridge.PolicyError, policies []policy) (Finding, error) {
	culprit := "A policy"
	if raising := only(policies, func(p policy) bool { return p.err != nil && *p.err == *problem }); raising != nil {
		culprit = fmt.Sprintf("Policy %q", raising[0].Name)
	}
	if problem.Temporary() {
		return failure("%s gave no answer: %v. Clients are told to try again.", culprit, problem).as("policy_interrupted").
			fix("A policy has %s. Index what it looks up, and look for locks on the tables that it reads.", authz.ProbeTimeout), nil
	}
	object := permissionDenied.FindStringSubmatch(problem.Message)
	if problem.SQLState != "42501" || object == nil {
		return failure("%s raises an error, which counts as a denial: %v", culprit, problem).as("policy_error").
			fix("Make it give false for such a topic or token. One error fails the check, whatever the other policies say."), nil
	}

	// The error leaves out the schema, and a function's arguments.
	var grants string
	err := t.tx.QueryRow(ctx, `
		select coalesce(string_agg(format('grant %s to %I;', what, $1::text), ' or ' order by what), '') from (
			select format('%s on %s', case when relkind = 'S' then 'usage' else 'select' end, oid::regclass) from pg_class
			where $2 in ('table', 'view', 'sequence') and relname = $3 and not has_table_privilege($1::name, oid, 'select')
			union all
			select format('execute on function %s', oid::regprocedure) from pg_proc
			where $2 = 'function' and proname = $3 and not has_function_privilege($1::name, oid, 'execute')
			union all
			select format('usage on schema %I', $3) where $2 = 'schema'
		) missing(what)`, t.acting, object[1], object[2]).Scan(&grants)
	finding := failure("Role %s lacks a grant that the check needs: %s.", t.acting, problem.Message).as("missing_grant")
	if grants == "" {
		return finding.fix("Grant what is missing on %s %s to the role, or to the owner of the function that the policy calls.", object[1], object[2]), err
	}
	return finding.fix("As its owner: %s That gives the right to every client with role %s, also outside this policy.", grants, t.Role), err
}
