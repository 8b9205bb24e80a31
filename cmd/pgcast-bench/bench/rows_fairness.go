package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gorilla/websocket"
	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"pgcast/internal/phoenixclient"
)

const (
	abuserCount = 200
	// userPause is the time between two rounds of the signed-in user: a join, a broadcast, a stored message and a row change.
	userPause = 50 * time.Millisecond
	megabyte  = 1e6
)

// The nodes are told that they have the memory of a small container, whatever the machine has.
const containerMemory = "PGCAST_MEMORY_MB=512"

const fairnessSchema = `
create table public.notes (id serial primary key, room text not null default 'public', body text not null);
insert into public.notes (body) select repeat(md5(n::text), 4) from generate_series(1, 10000) n;
create index on public.notes (room, id);
create table public.tasks (id serial primary key, body text not null);
grant select on public.notes, public.tasks to anon, authenticated;
alter publication supabase_realtime add table public.tasks;
select realtime.watch('notes', 'notes:{room}', live => true);
create policy anyone_reads on realtime.messages for select to anon using ((select realtime.topic()) in ('notes:public', 'lobby'));
select realtime.send(jsonb_build_object('pad', repeat('x', 1500)), 'e', 'lobby') from generate_series(1, 1000);
do $$
begin
	for n in 1..300 loop
		execute format('create table public.t%1$s (id int primary key, body text); grant select on public.t%1$s to anon;
			alter publication supabase_realtime add table public.t%1$s', n);
	end loop;
end $$`

func fairnessScenarios() []scenario { return []scenario{fairness(1), fairness(2)} }

// fairness has fixed limits in place of a baseline.
func fairness(nodes int) scenario {
	name := func(figure string) string { return fmt.Sprintf("fairness-%d-%s", nodes, figure) }
	rows := []row{
		{name("joins-p99"), "ms", atMost(1)}, {name("messages-p99"), "ms", atMost(1)}, {name("changes-p99"), "ms", atMost(1)},
		{name("memory"), "MB", atMost(1)}, {name("postgres"), "% of a core", atMost(1)}, {name("disk"), "MB/min", atMost(1)},
	}
	named := func(values ...float64) figures {
		result := figures{}
		for i, r := range rows {
			result[r.name] = values[i]
		}
		return result
	}
	run := func(ctx context.Context, t *trial) (figures, error) {
		r, err := t.runBesideAbusers(ctx, nodes)
		if err != nil {
			return nil, err
		}
		return named(r.joins.percentile(99), r.messages.percentile(99), r.changes.percentile(99),
			r.peakBytes/megabyte, t.postgresShare(), r.diskBytesPerMinute/megabyte), nil
	}
	return scenario{
		load: fmt.Sprintf("a signed-in user beside %d anonymous sockets that do their worst, on %d node(s) of 512 MiB; "+
			"disk is the database's growth and its WAL in the last third, which needs a --duration of 4m", abuserCount, nodes),
		subject:   contender{"pgcast", pgcastProgram, run},
		baseline:  contender{label: "limit"},
		published: named(250, 250, 250, 400, 50, 10),
		rows:      rows,
	}
}

type fairnessResult struct {
	joins, messages, changes      latencies
	peakBytes, diskBytesPerMinute float64
}

func (t *trial) runBesideAbusers(ctx context.Context, count int) (r fairnessResult, err error) {
	user, nodes, err := t.startFairness(ctx, count)
	if err != nil {
		return r, err
	}
	abusing, stop := context.WithCancel(ctx)
	crowd := t.abuse(abusing, nodes)
	defer crowd.wait()
	defer stop()

	// The user is measured from the first moment, when every abuser still has its bursts.
	began := now()
	var watching errgroup.Group
	watching.Go(func() (err error) {
		if err := sleep(ctx, t.cfg.WarmUp); err != nil {
			return err
		}
		return t.measure(ctx, func() (err error) {
			r.diskBytesPerMinute, err = t.lateDiskGrowth(ctx)
			return err
		})
	})
	for round := 0; err == nil && now()-began < t.cfg.WarmUp+t.cfg.Duration; round++ {
		err = errors.Join(user.round(ctx, round, &r), sleep(ctx, userPause))
	}
	if err := errors.Join(err, watching.Wait(), crowd.check()); err != nil {
		return r, err
	}
	for _, sample := range []latencies{r.joins, r.messages, r.changes} {
		slices.Sort(sample)
	}
	r.peakBytes, err = t.peakResidentBytes()
	return r, err
}

// lateDiskGrowth lasts for the trial's duration. The bus fills its files until autovacuum first frees them, so only the end counts.
func (t *trial) lateDiskGrowth(ctx context.Context) (bytesPerMinute float64, err error) {
	conn, err := t.connect(ctx)
	if err != nil {
		return 0, err
	}
	const query = "select (pg_database_size(current_database()) + (pg_current_wal_insert_lsn() - '0/0'))::float8"
	var before, after float64
	last := t.cfg.Duration / 3
	err = errors.Join(
		sleep(ctx, t.cfg.Duration-last), conn.QueryRow(ctx, query).Scan(&before),
		sleep(ctx, last), conn.QueryRow(ctx, query).Scan(&after))
	return (after - before) / last.Minutes(), err
}

// signedInUser sends on the first node, and receives on the last.
type signedInUser struct {
	token             string
	sender, receiver  *phoenixclient.Client
	joiner            *phoenixclient.Client
	applicationWriter *pgx.Conn
}

type object = map[string]any

func (t *trial) startFairness(ctx context.Context, count int) (user *signedInUser, nodes []*pgcastServer, err error) {
	if err := migratePgcast(ctx, t); err != nil {
		return nil, nil, err
	}
	members := []member{{topic: "chat"}}
	if err := errors.Join(t.exec(ctx, fairnessSchema), pgcastKeys.admit(ctx, t, members), t.exec(ctx,
		"create policy members_write on realtime.messages for insert to authenticated with check (true)")); err != nil {
		return nil, nil, err
	}
	nodes = make([]*pgcastServer, count)
	for i := range nodes {
		if nodes[i], err = servePgcast(ctx, t, containerMemory); err != nil {
			return nil, nil, err
		}
	}
	user = &signedInUser{token: members[0].token}
	if user.applicationWriter, err = t.connect(ctx); err != nil {
		return nil, nil, err
	}
	// The tables get their triggers now, which is a migration's work and no client's.
	if _, err := user.applicationWriter.Exec(ctx, "select realtime._reconcile(source) from realtime._find_tables('*', '*')"); err != nil {
		return nil, nil, err
	}
	for client, node := range map[**phoenixclient.Client]*pgcastServer{&user.sender: nodes[0], &user.joiner: nodes[0], &user.receiver: nodes[count-1]} {
		if *client, err = node.dial(ctx); err != nil {
			return nil, nil, err
		}
		t.onEnd(func() { _ = (*client).Conn.Close() })
	}
	tasks := []object{{"event": "INSERT", "schema": "public", "table": "tasks", "filter": "body=like.a%"}}
	return user, nodes, errors.Join(user.join(user.sender, object{}), user.join(user.receiver, object{"postgres_changes": tasks}))
}

func (s *pgcastServer) dial(ctx context.Context) (*phoenixclient.Client, error) {
	return phoenixclient.Dial(ctx, websocket.DefaultDialer, phoenixclient.URL(s.addr.String(), phoenixclient.V2, s.publishableKey), phoenixclient.V2, nil)
}

func (u *signedInUser) join(c *phoenixclient.Client, config object) error {
	config["private"] = true
	_, err := c.Send("realtime:chat", "phx_join", object{"access_token": u.token, "config": config})
	return errors.Join(err, awaitEvent(c, "phx_reply"))
}

// awaitEvent fails on anything that says that the user was refused, or has lost messages.
func awaitEvent(c *phoenixclient.Client, event string) error {
	_ = c.Conn.SetReadDeadline(time.Now().Add(stallTimeout))
	for {
		switch frame, err := c.Receive(); {
		case err != nil:
			return fmt.Errorf("the signed-in user waited for %s: %w", event, err)
		case frame.Get("status") == "error", frame.Event == "phx_error", frame.Event == "pgcast:error":
			return fmt.Errorf("the signed-in user got %.300s", frame.Raw)
		case frame.Event == event:
			return nil
		}
	}
}

func (u *signedInUser) round(ctx context.Context, number int, r *fairnessResult) error {
	timed := func(sample *latencies, step func() error) error {
		began := now()
		err := step()
		*sample = append(*sample, now()-began)
		return err
	}
	write := func(statement, event string) func() error {
		return func() error {
			_, err := u.applicationWriter.Exec(ctx, statement)
			return errors.Join(err, awaitEvent(u.receiver, event))
		}
	}
	return errors.Join(
		timed(&r.joins, func() error {
			return u.join(u.joiner, object{"broadcast": object{"replay": object{"since": 0, "limit": 1}}})
		}),
		timed(&r.messages, func() error {
			_, err := u.sender.Send("realtime:chat", "broadcast", object{"type": "broadcast", "event": "e", "payload": object{"n": number}})
			return errors.Join(err, awaitEvent(u.receiver, "broadcast"))
		}),
		timed(&r.messages, write("select realtime.send('{}', 'e', 'chat')", "broadcast")),
		timed(&r.changes, write("insert into public.tasks (body) values (repeat('a', 10001) || 'b')", "postgres_changes")))
}
