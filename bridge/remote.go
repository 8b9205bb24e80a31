package bridge

import (
	"errors"
	"iter"
	"maps"
	"slices"

	"pgcast/bridge/bus"
)

var errBusLoss = errors.New("broadcasts from another node were lost")

// otherNodes is the hub as the bus sees it.
type otherNodes struct{ hub *hub }

func (m *Message) encodeForBus() []byte {
	f := make(bus.Fields, 0, m.Size()+len(m.Envelope))
	return f.Text(m.Event).Bytes(m.Payload).Flag(m.Binary).Text(m.ID).Bytes(m.Envelope).Flag(m.FromClient).Text(m.Sender)
}

func (o otherNodes) Broadcast(topic bus.Topic, body []byte) {
	if r := o.hub.room(Topic(topic)); r != nil {
		s := bus.Scanner{Rest: body}
		r.publish(&Message{
			Topic: Topic(topic), Event: s.Text(), Payload: s.Bytes(), Binary: s.Flag(), ID: s.Text(),
			Envelope: s.Bytes(), FromClient: s.Flag(), Sender: s.Text(),
		})
	}
}

func (o otherNodes) Missed(match func(bus.Topic) bool) {
	o.hub.tellMissed(func(topic Topic) bool { return match(bus.Topic(topic)) }, errBusLoss)
}

func (o otherNodes) Topics() iter.Seq[bus.Topic] {
	o.hub.mu.RLock()
	topics := slices.Collect(maps.Keys(o.hub.rooms))
	o.hub.mu.RUnlock()
	return func(yield func(bus.Topic) bool) {
		for _, topic := range topics {
			if !yield(bus.Topic(topic)) {
				return
			}
		}
	}
}
