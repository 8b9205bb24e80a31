package diagnose

import (
	"context"
	"strings"
)

func checkPause(ctx context.Context, db querier) ([]Finding, error) {
	var paused bool
	if err := db.QueryRow(ctx, "select realtime._is_paused()").Scan(&paused); err != nil || !paused {
		return nil, err
	}
	return one(failure("Sending is paused, so realtime.send and pgcast's triggers store nothing.").as("paused").
		fix("As the owner: select realtime.unpause();"))
}

// sending looks for what keeps messages from being written at all.
func (d *doctor) sending(ctx context.Context) ([]Finding, error) {
	paused, err := checkPause(ctx, d.pool)
	if err != nil {
		return nil, err
	}
	type trigger struct {
		Table, Subject, Problem, Notice, Fix, Name string
		Paused                                     bool
	}
	const query = `select "table", case when name <> 'default' then format('%s (watch "%s")', "table", name)
			when kind = 'changes' then "table" || ' (postgres_changes)' else "table" end,
		coalesce(problem, ''), coalesce(notice, ''), coalesce(fix, ''), coalesce(name, 'default'), paused from realtime._sending_tables() order by 1, 2`
	findings, err := each(ctx, d, query, func(t trigger) (found []Finding) {
		if t.Paused {
			found = append(found, warning("Changes of %s are paused.", t.Subject).fix("As the owner: select realtime.unpause(%s);", literal(t.Table)))
		}
		const remake = "Check the names in this call, and run it as the table's owner: %s"
		switch {
		case t.Problem == "its table is gone":
			found = append(found, failure("Changes of %s are not sent: %s.", t.Subject, t.Problem).
				fix("If it is gone for good, as its owner: select realtime.unwatch(%s, %s); Otherwise bring it back, and run %s",
					literal(t.Table), literal(t.Name), strings.TrimSuffix(t.Fix, ";")))
		case strings.HasPrefix(t.Problem, "a live watch"): // These are listed last, so nothing stops its changes.
			found = append(found, failure("The rows of %s cannot be loaded: %s.", t.Subject, t.Problem).
				fix("Put that right, or run this call without live => true, as the table's owner: %s", t.Fix))
		case t.Problem != "":
			found = append(found, failure("Changes of %s are not sent: %s.", t.Subject, t.Problem).fix(remake, t.Fix))
		case t.Notice != "":
			found = append(found, warning("Changes of %s are sent, but %s.", t.Subject, t.Notice).fix(remake, t.Fix))
		}
		return found
	})
	return orFine(append(paused, findings...), err, "Sending is on, and the triggers that pgcast made are in order.")
}
