package diagnose

import "context"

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
		Table, Kind string
		Paused      bool
		Problem     *string
	}
	findings, _, err := each(ctx, d, `select "table", kind, paused, problem from realtime._sending_tables() order by 1, 2`, func(t trigger) []Finding {
		switch {
		case t.Paused:
			return []Finding{warning("Changes of %s are paused.", t.Table).fix("As the owner: select realtime.unpause(%s);", literal(t.Table))}
		case t.Problem != nil:
			call := "realtime.enable_changes"
			if t.Kind == "watch" {
				call = "realtime.watch"
			}
			return []Finding{warning("Changes of %s may not be sent: %s.", t.Table, *t.Problem).fix("As the table's owner, call %s for it again.", call)}
		}
		return nil
	})
	if err != nil {
		return paused, err
	}
	return orFine(append(paused, findings...), "Sending is on, and the triggers that pgcast made are in order.")
}
