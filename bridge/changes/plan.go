package changes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/internal/database"
	"pgcast/internal/wait"
)

// Plan is bindings that have been checked against the database.
type Plan struct {
	bindings []*plannedBinding
	// Tables counts the captured tables that the bindings cover at present.
	Tables  int
	horizon uint64
}

// Size is about how much memory a subscription to the plan holds.
func (p *Plan) Size() int {
	const perBinding, perTable, perKey = 600, 110, 300
	size := 0
	for _, b := range p.bindings {
		size += perBinding + 3*len(b.Filter) + len(b.selection) + len(b.keys)*perKey
		for identity, known := range b.definitions {
			size += perTable + len(identity) + len(known.Layout)
		}
	}
	return size
}

// takesDeletesOf reports whether some binding asks for the DELETEs of the table that one names.
func (p *Plan) takesDeletesOf(named *plannedBinding) bool {
	return slices.ContainsFunc(p.bindings, func(b *plannedBinding) bool { return b.wants(kindDelete) && b.fits(named.Schema, named.Table) })
}

// Plan checks bindings for a principal's role, and returns once their tables are being captured.
// Its error is a *[BindingError], or else temporary.
func (s *Service) Plan(ctx context.Context, bindings []Binding, who authz.Principal) (*Plan, error) {
	if len(bindings) > MaxBindings {
		return nil, refuse("a channel may have at most %d postgres_changes entries", MaxBindings)
	}
	plan := &Plan{}
	for _, binding := range bindings {
		b, err := parseBinding(binding)
		if err != nil {
			return nil, err
		}
		if b, err = s.planShared(ctx, b, who); err != nil {
			return nil, err
		}
		plan.bindings, plan.Tables, plan.horizon = append(plan.bindings, b), plan.Tables+b.tables, b.horizon
	}
	return plan, nil
}

// planShared lets a sender's joins that ask for the same thing at the same time share one check.
// A check that runs out of time is repeated for a join that can wait longer.
func (s *Service) planShared(ctx context.Context, b *plannedBinding, who authz.Principal) (*plannedBinding, error) {
	for ctx.Err() == nil {
		result := s.planning.DoChan(fmt.Sprintf("%q %q %q %t", who.Subject, who.Role, b.Binding, b.Select == nil), func() (any, error) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queryTimeout)
			defer cancel()
			err := s.planBinding(ctx, b, who)
			if err != nil && ctx.Err() != nil {
				err = errPlanExpired
			}
			return b, err
		})
		select {
		case checked := <-result:
			if !errors.Is(checked.Err, errPlanExpired) {
				planned, _ := checked.Val.(*plannedBinding)
				return planned, checked.Err
			}
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

var errPlanExpired = errors.New("the check of a binding ran out of time")

// planBinding completes a binding from the database. The wait for triggers is outside
// the sender's turns, since it depends on the table's writers.
func (s *Service) planBinding(ctx context.Context, b *plannedBinding, who authz.Principal) error {
	var found []captured
	tables := map[view]*table{}
	err := s.quotas.Do(ctx, who.Sender(), func() (err error) {
		if b.horizon, err = s.requireRole(ctx, who.Role); err != nil {
			return err
		}
		if found, err = s.joins.find(ctx, b.Schema, b.Table, who.Role); err != nil {
			return err
		}
		b.definitions = make(map[string]definition, len(found))
		for _, t := range found {
			b.definitions[t.Identity] = t.definition
			if t.Enabled && (!t.Settled || b.needsTables()) {
				tables[view{t.Identity, who.Role}] = nil
			}
		}
		return s.joins.describe(ctx, tables)
	})
	if err != nil {
		return err
	}
	found = slices.DeleteFunc(found, func(t captured) bool { return !t.Enabled })
	for _, t := range found {
		// Making triggers locks the table, which a role that may not read it must not be able to cause.
		if described := tables[view{t.Identity, who.Role}]; described != nil && described.Readable {
			if err := s.awaitTriggers(ctx, t); err != nil {
				return err
			}
		}
	}
	if b.tables = len(found); !b.needsTables() {
		return nil
	}
	return s.quotas.Do(ctx, who.Sender(), func() error { return s.checkBinding(ctx, b, who.Role, found, tables) })
}

// requireRole refuses a role that does not exist. Nothing stands in for one here, since a table's grants could not tell clients apart.
// It also reads a horizon, which saves a round trip.
func (s *Service) requireRole(ctx context.Context, role string) (horizon uint64, err error) {
	const query = "select pg_catalog.to_regrole(pg_catalog.quote_ident($1)) is not null, pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot())"
	var exists bool
	if err := s.joins.pool.QueryRow(ctx, query, role).Scan(&exists, &horizon); err != nil || exists {
		return horizon, err
	}
	return 0, refuse("the database has no role %s to check the rows for: realtime.watch needs none", role)
}

// needsTables is false for a wildcard with no filter, which fits any table.
func (b *plannedBinding) needsTables() bool { return !b.isWild() || b.conditions != nil }

// checkBinding refuses a binding that does not fit the tables that it names.
func (s *Service) checkBinding(ctx context.Context, b *plannedBinding, role string, found []captured, tables map[view]*table) error {
	for v, t := range tables {
		if t == nil || (b.isWild() && !b.covers(t)) {
			delete(tables, v)
		} else if err := b.checkColumns(t, v); err != nil {
			return err
		}
	}
	switch {
	case len(tables) == 0 && b.isWild():
		return refuse("no table of %s.%s in the publication supabase_realtime has the filter's columns for role %s to select", b.Schema, b.Table, role)
	case len(tables) == 0:
		return refuse("table %s.%s does not exist, or is not in the publication supabase_realtime", b.Schema, b.Table)
	}
	if err := s.dryRun(ctx, b, tables); err != nil || b.isWild() {
		return err
	}
	b.identity, b.topic = found[0].Identity, found[0].Topic
	return s.chooseKeys(ctx, b, tables[view{b.identity, role}])
}

// awaitTriggers returns once a table has its triggers. It pauses between attempts, because the table's writers wait during each.
func (s *Service) awaitTriggers(ctx context.Context, t captured) error {
	if t.Settled {
		return nil
	}
	_, err, _ := s.planning.Do(t.Topic, func() (any, error) {
		for retry := (wait.Backoff{}); ; retry.Wait(ctx) {
			if err := s.joins.reconcile(ctx, t); database.SQLState(err) != lockNotAvailable {
				return nil, err
			}
		}
	})
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && (failure.Code[:2] == "42" || failure.Code == "55000") {
		return refuse("%s", failure.Message)
	}
	return err
}

// dryRun tests the filter and the policies on no rows, which shows a bad value or a missing grant.
func (s *Service) dryRun(ctx context.Context, b *plannedBinding, tables map[view]*table) error {
	var batches []*checkBatch
	checks := map[*check]view{}
	add := func(v view, c *check) {
		batch := newCheckBatch(tables[v], v.role)
		batches, checks[batch.add(c)] = append(batches, batch), v
	}
	for v, t := range tables {
		if b.conditions != nil {
			add(v, &check{filter: b.conditions})
		}
		if t.Policies != nil {
			add(v, &check{})
		}
	}
	s.joins.runChecks(ctx, batches)

	for c, v := range checks {
		failure, inCheck := errors.AsType[*bridge.PolicyError](c.err)
		switch {
		case c.err == nil:
		case !inCheck:
			return c.err
		case failure.Temporary():
			// The table may be locked for a while. A fault that this hides will show with the first row.
		case c.filter != nil:
			return refuse("the filter does not fit %s: %s", v.name, failure.Message)
		case failure.SQLState[:2] == "42":
			// A policy's other errors may only be for want of claims.
			return refuse("the policies of %s cannot be evaluated for role %s: %s", v.name, v.role, failure.Message)
		}
	}
	return nil
}

// chooseKeys finds an equality that rows can be looked up by, and spells its values as images do.
func (s *Service) chooseKeys(ctx context.Context, b *plannedBinding, t *table) error {
	for _, c := range b.conditions {
		as := t.column(c.Column).IndexAs
		if as == "" || c.Negated || (c.Operator != "eq" && c.Operator != "in") {
			continue
		}
		b.indexed = indexedColumn{c.Column, as}
		return s.joins.pool.QueryRow(ctx, "select realtime._spell_keys($1, $2)", c.Values, as).Scan(&b.keys)
	}
	return nil
}
