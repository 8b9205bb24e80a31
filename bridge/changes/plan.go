package changes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgconn"

	"pgcast/bridge"
	"pgcast/internal/database"
	"pgcast/internal/wait"
)

const (
	// MaxWishes is how many kinds of change one subscription may ask for.
	MaxWishes   = 100
	maxSelected = 1600
	wildcard    = "*"
)

// Wish is a kind of change that a subscriber asks for.
type Wish struct {
	// Event is INSERT, UPDATE or DELETE in any case; anything else means all.
	Event string
	// Schema and Table may be "*".
	Schema, Table, Filter string
	// Select narrows the columns, unless it is nil.
	Select []string
}

// WishError is why a wish cannot be met. Its text is for the subscriber.
type WishError struct {
	Text string
	// InFilter says that the filter could not be parsed.
	InFilter bool
}

func (r *WishError) Error() string { return r.Text }

func refuse(format string, args ...any) error { return &WishError{Text: fmt.Sprintf(format, args...)} }

// Plan is wishes that have been checked against the database.
type Plan struct {
	wishes []*plannedWish
	// Tables counts the captured tables that the wishes cover just now.
	Tables int
}

// plannedWish may be shared between plans: never modify it.
type plannedWish struct {
	Wish
	// identity is the table's qualified name, or empty with a wildcard.
	identity string
	tables   int
	// layouts are those of its tables, by identity, from before any row that it gets.
	layouts map[string]string
	// selection is the same for the same Select.
	selection  string
	conditions []condition
	// If keys is set, only rows with one of them in the indexed column can match.
	indexed indexedColumn
	keys    []string
}

// Plan checks wishes for a viewer, and returns once their tables are being captured.
// Its error is a *[WishError], or else may pass.
func (h *Hub) Plan(ctx context.Context, wishes []Wish, viewer *Viewer) (*Plan, error) {
	if len(wishes) > MaxWishes {
		return nil, refuse("a channel may have at most %d postgres_changes entries", MaxWishes)
	}
	plan := &Plan{}
	for _, wish := range wishes {
		w, err := readWish(wish)
		if err != nil {
			return nil, err
		}
		// A crowd that asks for the same is checked once.
		result := h.planning.DoChan(fmt.Sprintf("%q %q %t", viewer.Role, w.Wish, w.Select == nil), func() (any, error) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queryTimeout)
			defer cancel()
			return w, h.check(ctx, w, viewer.Role)
		})
		select {
		case checked := <-result:
			if checked.Err != nil {
				return nil, checked.Err
			}
			w, _ = checked.Val.(*plannedWish)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		plan.wishes, plan.Tables = append(plan.wishes, w), plan.Tables+w.tables
	}
	return plan, nil
}

func readWish(wish Wish) (*plannedWish, error) {
	if wish.Event = strings.ToUpper(wish.Event); !isOperation(wish.Event) {
		wish.Event = wildcard
	}
	w := &plannedWish{Wish: wish}
	if wish.Select != nil {
		w.selection = fmt.Sprintf("%q", wish.Select)
	}
	if text := wish.Schema + wish.Table + wish.Filter; !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return nil, refuse("schema, table and filter must be UTF-8 text with no NUL")
	}
	var err error
	if w.conditions, err = parseFilter(wish.Filter); err != nil {
		return nil, &WishError{Text: err.Error(), InFilter: true}
	}
	switch {
	case max(len(wish.Schema), len(wish.Table)) > bridge.MaxNameBytes || len(wish.Select) > maxSelected:
		return nil, refuse("a name has at most %d bytes, and select at most %d columns", bridge.MaxNameBytes, maxSelected)
	case w.isWild() && (w.conditions != nil || wish.Select != nil):
		return nil, refuse("a filter or select needs one schema and one table")
	}
	return w, nil
}

func (w *plannedWish) isWild() bool { return w.Schema == wildcard || w.Table == wildcard }

func (w *plannedWish) covers(t *table) bool {
	return t.Enabled && (w.Schema == wildcard || w.Schema == t.Schema) && (w.Table == wildcard || w.Table == t.Name)
}

// check completes a wish from the database.
func (h *Hub) check(ctx context.Context, w *plannedWish, role string) error {
	found, err := h.joins.find(ctx, w.Schema, w.Table)
	if err != nil {
		return err
	}
	w.layouts = make(map[string]string, len(found))
	for _, t := range found {
		w.layouts[t.Identity] = t.Layout
	}
	found = slices.DeleteFunc(found, func(t captured) bool { return !t.Enabled })
	for _, t := range found {
		if err := h.settle(ctx, t); err != nil {
			return err
		}
	}
	if w.tables = len(found); w.isWild() {
		return nil
	}

	v := view{role: role}
	tables := map[view]*table{}
	if len(found) > 0 {
		v.table = found[0].Identity
		tables[v] = nil
	}
	if err := h.joins.describe(ctx, tables); err != nil {
		return err
	}
	t := tables[v]
	if t == nil {
		return refuse("table %s.%s does not exist, or is not in the publication supabase_realtime", w.Schema, w.Table)
	}
	w.identity = v.table
	if err := w.checkColumns(t, role); err != nil {
		return err
	}
	if err := h.rehearse(ctx, w, t, role); err != nil {
		return err
	}
	return h.chooseKeys(ctx, w, t)
}

// settle returns once a table has its triggers. Its writers wait during each attempt, hence the pauses.
func (h *Hub) settle(ctx context.Context, t captured) error {
	if t.Settled {
		return nil
	}
	_, err, _ := h.planning.Do(t.Identity, func() (any, error) {
		for retry := (wait.Backoff{}); ; retry.Wait(ctx) {
			if err := h.joins.reconcile(ctx, t); database.SQLState(err) != lockNotAvailable {
				return nil, err
			}
		}
	})
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && (failure.Code[:2] == "42" || failure.Code == "55000") {
		return refuse("%s", failure.Message)
	}
	return err
}

// checkColumns also keeps a filter from telling what a hidden column holds.
func (w *plannedWish) checkColumns(t *table, role string) error {
	if !t.Readable {
		return refuse("role %s may not select from %s", role, w.identity)
	}
	for _, c := range t.Columns {
		if t.Secured && c.Judged && c.Virtual {
			return refuse("the policies of %s use the virtual column %q, whose value triggers do not see", w.identity, c.Name)
		}
	}
	for _, name := range append(columnsOf(w.conditions), w.Select...) {
		if c := t.column(name); c == nil || !c.Readable {
			return refuse("%s has no column %.100q that role %s may select", w.identity, name, role)
		}
	}
	return nil
}

// rehearse tries the filter and the policies on no rows, which shows a bad value or a missing grant.
func (h *Hub) rehearse(ctx context.Context, w *plannedWish, t *table, role string) error {
	filters, policies := &hearing{oid: t.OID, role: role}, &hearing{oid: t.OID, role: role, byPolicy: true}
	filter, policy := &question{}, &question{}
	if w.conditions != nil {
		filter = filters.project(nil).ask(w.conditions, Viewer{})
	}
	if t.Secured {
		policy = policies.project(nil).ask(nil, Viewer{})
	}
	if err := h.joins.judge(ctx, filters, policies); err != nil {
		return err
	}
	if failure, ok := errors.AsType[*bridge.PolicyError](filter.err); ok && !failure.Temporary() {
		return refuse("the filter does not fit %s: %s", w.identity, failure.Message)
	}
	// Other errors may only be for want of claims.
	if failure, ok := errors.AsType[*bridge.PolicyError](policy.err); ok && failure.SQLState[:2] == "42" {
		return refuse("the policies of %s cannot be evaluated for role %s: %s", w.identity, role, failure.Message)
	}
	return filter.err
}

// chooseKeys finds an equality that rows can be looked up by, and spells its values as images do.
func (h *Hub) chooseKeys(ctx context.Context, w *plannedWish, t *table) error {
	for _, c := range w.conditions {
		as := t.column(c.Column).IndexAs
		if as == "" || c.Negated || (c.Operator != "eq" && c.Operator != "in") {
			continue
		}
		w.indexed = indexedColumn{c.Column, as}
		// The type is one of the few that realtime._describe_captured names.
		return h.joins.pool.QueryRow(ctx, "select array(select distinct to_jsonb(v::"+as+") #>> '{}' from unnest($1::text[]) v)", c.Values).Scan(&w.keys)
	}
	return nil
}
