package bench

import (
	"context"
	"fmt"
	"time"

	"github.com/tidwall/gjson"
)

const missedMessages = 10_000

func resume() scenario {
	return scenario{
		load:     fmt.Sprintf("%d messages of one commit to one private socket, from reconnecting (live: from the commit) to the last", missedMessages),
		subject:  contender{"pgcast", pgcastProgram, resumeMissed},
		baseline: contender{"live", pgcastProgram, deliverLive},
		rows:     []row{{"resume", "ms", atMost(1)}},
	}
}

// A privateFeed is one user's resumable subscription to one topic.
type privateFeed struct {
	server *pgcastServer
	member member
	live   *fleet
	write  sender
}

func openPrivateFeed(ctx context.Context, t *trial) (*privateFeed, error) {
	l := newLedger(topicNames(1))
	s, members, err := startWithMembership(ctx, t, l.members(1))
	if err != nil {
		return nil, err
	}
	writers, err := t.writers(ctx, 1, privateSend)
	if err != nil {
		return nil, err
	}
	members[0].resumeAfter = "null"
	live, err := t.join(ctx, s, l, members, pacePrompt)
	return &privateFeed{server: s, member: members[0], live: live, write: writers[0]}, err
}

// commit returns the time from the commit until the live socket had every message.
func (p *privateFeed) commit(ctx context.Context) (time.Duration, error) {
	if err := p.write(ctx, p.live.ledger.next(missedMessages)); err != nil {
		return 0, err
	}
	committedAt := now()
	err := p.live.finish(ctx)
	return p.live.lastArrivedAt() - committedAt, err
}

func deliverLive(ctx context.Context, t *trial) (figures, error) {
	feed, err := openPrivateFeed(ctx, t)
	if err != nil {
		return nil, err
	}
	var took time.Duration
	err = t.measure(ctx, func() (err error) {
		took, err = feed.commit(ctx)
		return err
	})
	return figures{"resume": milliseconds(took)}, err
}

// firstCursor is the JSON cursor that the fleet's first join was given.
func (f *fleet) firstCursor() (string, error) {
	cursor := gjson.GetBytes(f.reader.firstJoinReply, "4.response.cursor")
	if !cursor.Exists() {
		return "", fmt.Errorf("no cursor in the join reply %s", f.reader.firstJoinReply)
	}
	return cursor.Raw, nil
}

// resumeMissed reconnects with the cursor of the first join. The first socket
// stays until the messages have passed, so none can reach the second one live.
func resumeMissed(ctx context.Context, t *trial) (figures, error) {
	feed, err := openPrivateFeed(ctx, t)
	if err != nil {
		return nil, err
	}
	if _, err := feed.commit(ctx); err != nil {
		return nil, err
	}
	if feed.member.resumeAfter, err = feed.live.firstCursor(); err != nil {
		return nil, err
	}
	var f *fleet
	err = t.measure(ctx, func() (err error) {
		if f, err = t.join(ctx, feed.server, feed.live.ledger, []member{feed.member}, pacePrompt); err != nil {
			return err
		}
		return f.finish(ctx)
	})
	if err != nil {
		return nil, err
	}
	return figures{"resume": milliseconds(f.lastArrivedAt() - f.startedAt)}, nil
}
