package session

import (
	"context"
	"errors"

	"pgcast/bridge"
)

// right is something that policies can allow on a private topic.
type right uint32

const (
	readBroadcast right = 1 << iota
	readPresence
	writeBroadcast
	writePresence
	writePersistence
	// knowsChannel is no right, but is forgotten with them.
	knowsChannel
)

var probedAs = map[right]bridge.Probe{
	readBroadcast:    {Extension: "broadcast"},
	readPresence:     {Extension: "presence"},
	writeBroadcast:   {Extension: "broadcast", Write: true},
	writePresence:    {Extension: "presence", Write: true},
	writePersistence: {Extension: "persistence", Write: true},
}

// allowed is the one place where rights are decided. A policy that raises an error denies.
func (m *Manager) allowed(ctx context.Context, caller Caller, topic bridge.Topic, wanted right) (bool, error) {
	if !topic.Private {
		return wanted != writePersistence, nil
	}
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	probe := probedAs[wanted]
	probe.Role, probe.Subject, probe.Claims, probe.Headers, probe.Topic = caller.Role, caller.Subject, caller.Claims, caller.headers, topic.Name
	allowed, err := m.bridge.Allowed(ctx, probe)
	if policy, ok := errors.AsType[*bridge.PolicyError](err); ok {
		m.Warn("a policy on realtime.messages could not be evaluated", "topic", topic.Name, "role", caller.Role, "error", policy)
		if !policy.Temporary() {
			return false, nil
		}
	}
	return allowed, err
}

func (m *Manager) channelOf(ctx context.Context, topic bridge.Topic) (bridge.Channel, error) {
	if topic.Private {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, databaseTimeout)
		defer cancel()
	}
	return m.bridge.ChannelOf(ctx, topic)
}

func (m *Manager) checkTopic(topic bridge.Topic) error {
	switch {
	case topic.Name == "":
		return errTopicRequired
	case m.config.PrivateOnly && !topic.Private:
		return errPrivateOnly
	default:
		return checkName("topic", topic.Name)
	}
}
