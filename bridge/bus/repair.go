package bus

import (
	"context"
	"math"

	"github.com/google/uuid"
)

// repairRequest asks a node for its presence, and for the topics that it has broadcast to after a serial.
type repairRequest struct{ number, after uint64 }

const noBroadcasts = math.MaxUint64

func (r repairRequest) missedBroadcasts() bool { return r.number != 0 && r.after != noBroadcasts }

// needRepair widens the open request. Its new number makes void any answer that is under way.
func (b *Bus) needRepair(p *peer, missedBroadcasts bool) {
	if p.repair.number == 0 {
		p.repair.after = noBroadcasts
	}
	if p.repair.number = b.next(); missedBroadcasts {
		p.repair.after = min(p.repair.after, p.lastForAll)
	}
}

func (b *Bus) askForRepair(p *peer) {
	if p.repair.number != 0 {
		b.out.add(control(kindRepair, p.Node, p.repair.number, p.repair.after))
	}
}

func (b *Bus) finishRepair(p *peer, number uint64, missed []byte) {
	// Even a void answer is true of what it names, and under lasting overload there may be no other.
	var topics topicSet
	if copy(topics[:], missed); p.repair.missedBroadcasts() && topics != (topicSet{}) {
		b.handler.Missed(func(topic Topic) bool { return topics.has(bucketOf(topic)) })
	}
	if heardStart := p.repairing == number; heardStart && p.repair.number == number {
		p.repair = repairRequest{}
		b.handler.Forget(p.Source)
	}
}

func (b *Bus) answerRepairs(ctx context.Context) {
	for {
		select {
		case <-b.repairsAsked:
		case <-ctx.Done():
			return
		}
		b.mu.Lock()
		requests := b.repairs
		b.repairs = map[uuid.UUID]repairRequest{}
		b.mu.Unlock()
		if len(requests) > 0 {
			b.answer(ctx, requests)
		}
		// Repeating all presence is costly, so requests gather meanwhile.
		sleep(ctx, retryPause)
	}
}

func (b *Bus) answer(ctx context.Context, requests map[uuid.UUID]repairRequest) {
	endings := make([]record, 0, len(requests))
	for node, request := range requests {
		b.out.add(control(kindRepairing, node, request.number))
		ending, topics := control(kindRepaired, node, request.number), b.out.topicsAfter(request.after)
		ending.body = Fields(ending.body).Bytes(topics[:])
		endings = append(endings, ending)
	}
	for topic := range b.handler.Topics() {
		for !b.out.hasRoom() {
			if !sleep(ctx, retryPause) {
				return
			}
		}
		b.handler.SharePresence(topic)
	}
	for _, ending := range endings {
		b.out.add(ending)
	}
}
