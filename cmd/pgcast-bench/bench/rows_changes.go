package bench

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
)

const watchedRows = 100_000

// rowUpdate is a way to update every row of the table orders.
type rowUpdate struct {
	row, load             string
	partitions, statement string
	target                target
}

const updateAll = "update orders set version = 2"

func watchedUpdate() scenario {
	return rowUpdate{row: "watch", load: "one UPDATE of", statement: updateAll, target: atLeast(0.95)}.scenario()
}

// watchedRowByRow has a statement for each row, and a partitioned table.
func watchedRowByRow() []scenario {
	return []scenario{
		rowUpdate{
			row: "watch-single", load: "an UPDATE for each, in one transaction, of", target: atLeast(1),
			statement: fmt.Sprintf("do $$ begin for n in 1..%d loop %s where id = n; end loop; end $$", watchedRows, updateAll),
		}.scenario(),
		rowUpdate{
			row: "watch-partitioned", load: "one UPDATE of a partitioned table with", statement: updateAll, target: atLeast(1),
			partitions: "partition by range (id); create table orders_all partition of orders default",
		}.scenario(),
	}
}

func (u rowUpdate) scenario() scenario {
	const byHand = `
		create function announce() returns trigger language plpgsql security definer as $$ begin
			perform realtime.broadcast_changes('order:' || coalesce(new.id, old.id), tg_op, tg_op, tg_table_name, tg_table_schema, new, old);
			return null;
		end $$;
		create trigger announce after insert or update or delete on orders for each row execute function announce()`
	return scenario{
		load:     fmt.Sprintf("%s %d rows of about %d bytes, a topic each, no reader", u.load, watchedRows, payloadSize),
		subject:  contender{"watch", pgcastProgram, u.rate("select realtime.watch('orders', 'order:{id}')")},
		baseline: contender{"row trigger", pgcastProgram, u.rate(byHand)},
		rows:     []row{{u.row, "rows/s", u.target}},
	}
}

// rate times the whole statement and its commit, and checks that each row gave its message.
func (u rowUpdate) rate(makeTrigger string) func(context.Context, *trial) (figures, error) {
	return func(ctx context.Context, t *trial) (figures, error) {
		if err := migratePgcast(ctx, t); err != nil {
			return nil, err
		}
		conn, err := t.connect(ctx)
		if err != nil {
			return nil, err
		}
		if _, err := conn.Exec(ctx, fmt.Sprintf(`
			create table orders (id bigint primary key, version integer, status text, note text) %s;
			insert into orders select n, 1, 'open', repeat('x', %d) from generate_series(1, %d) n;
			analyze orders; %s`, u.partitions, payloadSize-60, watchedRows, makeTrigger)); err != nil {
			return nil, err
		}
		if err := t.measure(ctx, func() error {
			_, err := conn.Exec(ctx, u.statement)
			return err
		}); err != nil {
			return nil, err
		}
		var sent, topics int
		if err := conn.QueryRow(ctx, `select count(*), count(distinct topic) from realtime.messages
			where topic = 'order:' || (payload #>> '{old_record,id}') and payload #> '{record,version}' = '2'`).Scan(&sent, &topics); err != nil {
			return nil, err
		}
		if sent != watchedRows || topics != watchedRows {
			return nil, fmt.Errorf("%d rows gave %d messages on %d topics", watchedRows, sent, topics)
		}
		return figures{u.row: watchedRows / t.outcome.usage.wall}, nil
	}
}

// changesClient follows the rows of its topic in the table posts.
type changesClient struct{ *pgcastServer }

func (changesClient) joinFrame(m member) []byte {
	return clientFrame(opText, fmt.Appendf(nil,
		`["1","1","realtime:%s","phx_join",{"access_token":%q,"config":{"postgres_changes":[{"event":"*","table":"posts","filter":"topic=eq.%[1]s"}]}}]`,
		m.topic, m.token))
}

func (c changesClient) interpret(message []byte) (reaction, error) {
	if bytes.Contains(message, []byte("Subscribed to PostgreSQL")) {
		return reaction{}, nil
	}
	return c.pgcastServer.interpret(message)
}

func sharedChanges() scenario {
	return changesUnderRLS("postgres-changes", "every subscriber gets every row", atMost(1), func(int) int { return 1 })
}

// With a row or so for each subscriber in a batch, no work can be shared between them.
func ownChanges() scenario {
	return changesUnderRLS("postgres-changes-own", "each subscriber filters for rows of its own", atMost(1.2), func(sockets int) int { return sockets })
}

func changesUnderRLS(rowName, who string, target target, topics func(sockets int) int) scenario {
	const batch = 100
	side := func(sockets int) contender {
		load := flood{sockets: sockets, topics: topics(sockets), senders: 1, batch: batch, backlog: 10 * batch}
		return contender{fmt.Sprintf("%d subscribers", sockets), pgcastProgram, func(ctx context.Context, t *trial) (figures, error) {
			cost, err := changesCost(ctx, t, load)
			return figures{rowName: cost}, err
		}}
	}
	return scenario{
		load: fmt.Sprintf("a token each, a membership policy, %d rows in 10 rooms per commit and one that the policy hides; %s; CPU of pgcast and Postgres",
			batch, who),
		subject:  side(1000),
		baseline: side(10),
		rows:     []row{{rowName, "µs/delivery", target}},
	}
}

// changesCost fails if a hidden row arrives, since that is a copy of a message.
func changesCost(ctx context.Context, t *trial, load flood) (microseconds float64, err error) {
	s, err := startPgcast(ctx, t)
	if err != nil {
		return 0, err
	}
	if err := t.exec(ctx, fmt.Sprintf(`
		create table posts (id bigint generated always as identity primary key, room integer, topic text, body text);
		create table members (subject text, room integer, primary key (subject, room));
		insert into members select s, r from generate_series(0, %d) s, generate_series(0, 9) r;
		analyze members;
		grant select on posts, members to authenticated;
		alter table posts enable row level security;
		create policy members on posts for select to authenticated
			using (exists (select from members m where m.subject = (select realtime.subject()) and m.room = posts.room));
		alter publication supabase_realtime add table posts`, load.sockets-1)); err != nil {
		return 0, err
	}
	l := newLedger(topicNames(load.topics))
	members := l.members(load.sockets)
	for i := range members {
		if members[i].token, err = s.token(strconv.Itoa(i)); err != nil {
			return 0, err
		}
	}
	f, err := t.join(ctx, changesClient{s}, l, members, paceRelaxed)
	if err != nil {
		return 0, err
	}
	writers, err := t.statementWriters(ctx, load.senders, "", `insert into posts (room, topic, body)
		select n % 10, topic, body from unnest($1::text[], $2::text[]) with ordinality m(topic, body, n) union all select -1, $1[1], $2[1]`)
	if err != nil {
		return 0, err
	}
	result, err := load.run(ctx, t, f, writers)
	used := t.outcome.usage
	return 1e6 / result.perCPUSecond * (used.server + used.postgres) / used.server, err
}
