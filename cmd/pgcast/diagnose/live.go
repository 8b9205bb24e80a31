package diagnose

import "context"

// liveTables looks for live watches whose loads would scan the whole table.
func (d *doctor) liveTables(ctx context.Context) ([]Finding, error) {
	type unindexed struct{ Table, Fix string }
	return each(ctx, d, `select "table", fix from realtime._live_watches_without_index() order by 1, 2`, func(u unindexed) []Finding {
		return []Finding{warning("The live watch of %s has no index on its topic's columns, so each load reads the whole table.", u.Table).
			fix("As the table's owner: %s", u.Fix)}
	})
}
