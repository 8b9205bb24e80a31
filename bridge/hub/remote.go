package hub

import (
	"errors"

	"pgcast/bridge"
	"pgcast/bridge/cluster"
)

var errBusLoss = errors.New("broadcasts from another node were lost")

// BusHandler returns the side of the hub that takes what other nodes send.
func (h *Hub) BusHandler() cluster.Handler { return otherNodes{h} }

type otherNodes struct{ hub *Hub }

func encodeForBus(m *bridge.Message) []byte {
	f := make(cluster.Fields, 0, m.Size()+len(m.Envelope))
	return f.Text(m.Event).Bytes(m.Payload).Flag(m.Binary).Text(m.ID).Bytes(m.Envelope).Flag(m.FromClient).Text(m.Sender)
}

func (o otherNodes) Broadcast(topic bridge.Topic, body []byte) {
	if r := o.hub.room(topic); r != nil {
		s := cluster.Scanner{Rest: body}
		r.publish(nil, &bridge.Message{
			Topic: topic, Event: s.Text(), Payload: s.Bytes(), Binary: s.Flag(), ID: s.Text(),
			Envelope: s.Bytes(), FromClient: s.Flag(), Sender: s.Text(),
		})
	}
}

func (o otherNodes) Missed(match func(bridge.Topic) bool) {
	o.hub.Missed(match, errBusLoss)
}

func (o otherNodes) Topics() []bridge.Topic { return o.hub.Topics() }
