package tail

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"pgcast/bridge"
	"pgcast/internal/database"
	"pgcast/internal/wait"
)

const (
	forwardedEvent  = "notify"
	maxChannelBytes = 63
)

var errNotListening = errors.New("the LISTEN connection was lost")

// parseForwards returns the topics for each channel. A name that is not in double quotes is listened to
// both as typed and in lower case, since pg_notify keeps the case of a name and NOTIFY folds it.
func parseForwards(typed []string) (map[string][]bridge.Topic, error) {
	topics := map[string][]bridge.Topic{}
	for _, text := range typed {
		name := strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text), ";"))
		if name == "" {
			continue
		}
		name, exact := unquote(name, `"`)
		if !exact {
			name, _ = unquote(name, "'")
		}
		channels := []string{name}
		if !exact {
			channels = append(channels, foldASCII(name))
		}
		for _, channel := range channels {
			switch topic := (bridge.Topic{Name: name, Private: true}); {
			case channel == "" || len(channel) > maxChannelBytes:
				return nil, fmt.Errorf("--forward %s: the name of a NOTIFY channel has 1 to %d bytes", text, maxChannelBytes)
			case channel == wakeupChannel || channel == echoChannel:
				return nil, fmt.Errorf("--forward %s: pgcast itself uses that channel", text)
			case !slices.Contains(topics[channel], topic):
				topics[channel] = append(topics[channel], topic)
			}
		}
	}
	return topics, nil
}

func unquote(text, quote string) (_ string, wasQuoted bool) {
	if len(text) < 2 || !strings.HasPrefix(text, quote) || !strings.HasSuffix(text, quote) {
		return text, false
	}
	return strings.ReplaceAll(text[1:len(text)-1], quote+quote, quote), true
}

// foldASCII folds as Postgres folds an identifier.
func foldASCII(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, name)
}

// forwarder relays NOTIFY channels to this node's subscribers. Every node listens for itself, so nothing goes over the bus.
type forwarder struct {
	topics    map[string][]bridge.Topic
	observers observers
	// listening is touched only by the listener, which notifies began when it becomes true.
	listening bool
	began     wait.Wakeup
}

// HandleNotification relays a payload that is not JSON as a string.
func (f *forwarder) HandleNotification(_ context.Context, n *pgconn.Notification, _ *pgx.Conn) error {
	payload := bridge.ValidText([]byte(n.Payload))
	if !json.Valid(payload) {
		payload, _ = json.Marshal(n.Payload) // A string always encodes.
	}
	for _, topic := range f.topics[n.Channel] {
		f.observers.messages([]*bridge.Message{{Topic: topic, Event: forwardedEvent, Payload: payload}})
	}
	return nil
}

// setListening tells subscribers at both ends of an outage: those who joined during it have missed something too.
func (f *forwarder) setListening(listening bool) {
	if f.listening == listening || len(f.topics) == 0 {
		return
	}
	forwarded := map[bridge.Topic]bool{}
	for _, topics := range f.topics {
		for _, topic := range topics {
			forwarded[topic] = true
		}
	}
	f.observers.missed(func(topic bridge.Topic) bool { return forwarded[topic] }, errNotListening)
	if f.listening = listening; listening {
		f.began.Notify()
	}
}

// awaitListening lets a node start without forwarding, rather than not at all, if LISTEN takes long.
func (f *forwarder) awaitListening(ctx context.Context) {
	if len(f.topics) > 0 {
		wait.For(ctx, f.began, database.ConnectTimeout)
	}
}
