package cluster

import (
	"context"
	"math"
	"time"

	"github.com/google/uuid"

	"pgcast/bridge"
	"pgcast/internal/wait"
)

const repairPause = 100 * time.Millisecond

// repairRequest asks a node for its presence, and for the topics that it has broadcast to after a serial.
type repairRequest struct{ number, after uint64 }

const noBroadcasts = math.MaxUint64

func (r repairRequest) missedBroadcasts() bool { return r.number != 0 && r.after != noBroadcasts }

// needRepair widens the open request. Its new number makes obsolete any answer that is under way.
func (l *link) needRepair(p *peer, missedBroadcasts bool) {
	if p.repair.number == 0 {
		p.repair.after = noBroadcasts
	}
	if p.repair.number = l.next(); missedBroadcasts {
		p.repair.after = min(p.repair.after, p.lastForAll)
	}
}

func (l *link) askForRepair(p *peer) {
	if p.repair.number != 0 {
		l.out.add(control(kindRepair, p.Node, p.repair.number, p.repair.after))
	}
}

func (l *link) finishRepair(p *peer, number uint64, missed []byte) {
	// Even an obsolete answer is passed on: its topics did lose broadcasts, and under overload a current one may never come.
	var topics topicSet
	if copy(topics[:], missed); p.repair.missedBroadcasts() && topics != (topicSet{}) {
		l.handler.Missed(func(topic bridge.Topic) bool { return topics.has(bucketOf(topic)) })
	}
	if heardStart := p.repairing == number; heardStart && p.repair.number == number {
		p.repair = repairRequest{}
		l.handler.Forget(p.Source)
	}
}

func (l *link) answerRepairs(ctx context.Context) {
	for {
		select {
		case <-l.repairsAsked:
		case <-ctx.Done():
			return
		}
		l.mu.Lock()
		requests := l.repairs
		l.repairs = map[uuid.UUID]repairRequest{}
		l.mu.Unlock()
		if len(requests) > 0 {
			l.answer(ctx, requests)
		}
		// Repeating all presence is costly, so requests gather meanwhile.
		wait.Sleep(ctx, repairPause)
	}
}

func (l *link) answer(ctx context.Context, requests map[uuid.UUID]repairRequest) {
	endings := make([]record, 0, len(requests))
	for node, request := range requests {
		l.out.add(control(kindRepairing, node, request.number))
		ending, topics := control(kindRepaired, node, request.number), l.out.topicsAfter(request.after)
		ending.body = Fields(ending.body).Bytes(topics[:])
		endings = append(endings, ending)
	}
	for _, topic := range l.handler.Topics() {
		for !l.out.hasCapacity() {
			if !wait.Sleep(ctx, repairPause) {
				return
			}
		}
		l.handler.SharePresence(topic)
	}
	for _, ending := range endings {
		l.out.add(ending)
	}
}
