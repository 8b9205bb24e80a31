package bench

import (
	"context"
	"net/netip"
)

// A program is a binary under test.
type program struct {
	path  func(Config) string
	start func(context.Context, *trial, serverOptions) (server, error)
}

// serverOptions tune Centrifugo for a load. pgcast always runs with its defaults.
type serverOptions struct {
	shards       int // zero means one
	memoryBroker bool
	// mapBroker makes every channel a map that is kept in Postgres, and is read in one page.
	mapBroker bool
}

// A server is a running program, as its users see it.
type server interface {
	protocol
	// sendSQL is the call that sends one message, given SQL expressions.
	sendSQL(topic, payload string) string
}

// A broadcaster is a server that also takes messages from clients.
type broadcaster interface {
	// publishFrame is a client's broadcast on a topic that it has joined.
	publishFrame(topic string, payload []byte) []byte
	publishCall(topic string, payload []byte) httpCall
}

// A protocol is what a fleet needs to know to hold sockets on a server.
type protocol interface {
	endpoint() (addr netip.AddrPort, path string)
	joinFrame(member) []byte
	// packsLines says that a frame may hold several messages, one per line.
	packsLines() bool
	// interpret reads a message that carries no benchmark payload.
	interpret(message []byte) (reaction, error)
}

type reaction struct {
	joined bool
	answer []byte // a frame to send back
}

// A member describes one socket and the topic that it joins.
type member struct {
	topic string
	token string // set for a private topic
	// resumeAfter is the JSON value of config.broadcast.resume.after, if any.
	resumeAfter string
	replay      int // how many stored messages to ask for
	presence    bool
	moreTopics  []string // joined on the same socket
}

func (m member) topics() []string { return append([]string{m.topic}, m.moreTopics...) }
