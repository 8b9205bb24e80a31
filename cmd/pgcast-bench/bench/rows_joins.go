package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/google/uuid"
)

const joinSockets, joinTopics = 10_000, 100

var joinLoad = fmt.Sprintf("connect and join %d sockets on %d topics, %d at a time", joinSockets, joinTopics, joinsInFlight)

func joins() scenario {
	return againstCentrifugo(joinLoad, publicJoins("joins"),
		row{"joins", "joins/s", atLeast(1.5)},
		row{"memory", "KiB/socket", atMost(1.0 / 4)})
}

func privateJoins() scenario {
	run := func(ctx context.Context, t *trial) (figures, error) {
		l := newLedger(topicNames(joinTopics))
		s, members, err := startWithMembership(ctx, t, l.members(joinSockets))
		if err != nil {
			return nil, err
		}
		return measureJoins(ctx, t, "private-joins", s, l, members, privateSend)
	}
	return scenario{
		load:     joinLoad + ", a token each, under a membership policy",
		subject:  contender{"pgcast", pgcastProgram, run},
		baseline: contender{"public joins", pgcastProgram, publicJoins("private-joins")},
		rows:     []row{{"private-joins", "joins/s", atLeast(0.6)}},
	}
}

func publicJoins(rowName string) func(context.Context, *trial) (figures, error) {
	return func(ctx context.Context, t *trial) (figures, error) {
		s, err := t.serve(ctx, serverOptions{})
		if err != nil {
			return nil, err
		}
		l := newLedger(topicNames(joinTopics))
		return measureJoins(ctx, t, rowName, s, l, l.members(joinSockets), s.sendSQL)
	}
}

// measureJoins gives the join rate and the growth in resident memory per
// socket. A message to every topic then shows that the joins were real.
func measureJoins(ctx context.Context, t *trial, rowName string, p protocol, l *ledger, members []member, call func(topic, payload string) string) (figures, error) {
	writers, err := t.writers(ctx, 1, call)
	if err != nil {
		return nil, err
	}
	before, err := t.residentBytes()
	if err != nil {
		return nil, err
	}
	var f *fleet
	var after float64
	err = t.measure(ctx, func() (err error) {
		if f, err = t.join(ctx, p, l, members, pacePrompt); err == nil {
			after, err = t.residentBytes()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := writers[0](ctx, l.next(len(l.topics))); err != nil {
		return nil, err
	}
	sockets := float64(len(members))
	return figures{
		rowName:  sockets / (f.joinedAt - f.startedAt).Seconds(),
		"memory": (after - before) / sockets / 1024,
	}, f.finish(ctx)
}

const membershipSchema = `
create table public.memberships (user_id uuid, topic text, primary key (user_id, topic));
grant select on public.memberships to authenticated;
create policy members_read on realtime.messages for select to authenticated using (
	exists (
		select from public.memberships m
		where m.user_id = (select auth.uid()) and m.topic = (select realtime.topic())
	)
)`

func privateSend(topic, payload string) string { return realtimeSend(topic, payload, true) }

func (s *pgcastServer) token(user string) (string, error) {
	claims := jwt.MapClaims{"role": "authenticated", "sub": user, "exp": time.Now().Add(time.Hour).Unix()}
	return jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(s.jwtSecret))
}

// startWithMembership starts pgcast and admits the members.
func startWithMembership(ctx context.Context, t *trial, members []member) (*pgcastServer, []member, error) {
	s, err := startPgcast(ctx, t)
	if err != nil {
		return nil, nil, err
	}
	return s, members, s.admit(ctx, t, members)
}

// admit gives each member a token, and a policy that admits them to their topic.
func (s *pgcastServer) admit(ctx context.Context, t *trial, members []member) (err error) {
	users, topics := make([]string, len(members)), make([]string, len(members))
	for i := range members {
		users[i], topics[i] = uuid.NewString(), members[i].topic
		if members[i].token, err = s.token(users[i]); err != nil {
			return err
		}
	}
	if err := t.exec(ctx, membershipSchema); err != nil {
		return err
	}
	if err := t.exec(ctx, "insert into public.memberships select * from unnest($1::text[]::uuid[], $2::text[])", users, topics); err != nil {
		return err
	}
	return t.exec(ctx, "analyze public.memberships")
}
