package bench

import "fmt"

// wideScenarios vary the plain case in one way each, so that an expensive feature shows as a ratio to that case.
func wideScenarios() []scenario {
	const kb = 1000
	v1 := func(s *pgcastServer) protocol { return phoenixV1{s} }
	sio := func(s *pgcastServer) protocol { return socketIO{s.addr} }
	sse := func(s *pgcastServer) protocol { return eventStream{s} }
	crowd := workload{in: byPresence, presence: true, topics: 1}
	variations := []struct {
		name, load string
		measure    measurement
		workload   workload
	}{
		{"plain", fmt.Sprintf("the plain case again: `send`, %d writers, %d per commit, %d Phoenix 2.0.0 sockets on %d public topics",
			bySend.senders, bySend.batch, plainSockets, plainTopics), liveCost, workload{}},

		{"send-binary", "in by `send_binary`", liveCost, workload{in: bySendBinary}},
		{"broadcast-changes", "in by INSERT and `broadcast_changes`, private", liveCost, workload{in: byTrigger, private: true}},
		{"publish", "in by `publish`, on a channel", liveCost, workload{in: byPublish, channels: 1}},
		{"rest", "in by REST, 1 per request", liveCost, workload{in: byREST}},
		{"client", "in by client broadcasts", liveCost, workload{in: byClients}},
		{"presence", "in by presence updates", liveCost, workload{in: byPresence, presence: true}},

		{"v1", "out by Phoenix 1.0.0", liveCost, workload{out: v1}},
		{"socketio", "in by `publish`, out by Socket.IO", liveCost, workload{in: byPublish, channels: 1, out: sio}},
		{"sse", "out by SSE", liveCost, workload{out: sse}},
		{"replay", fmt.Sprintf("private joins that replay %d messages", pastMessages), replayCost, workload{private: true}},
		{"resume", fmt.Sprintf("private joins that have missed %d messages", pastMessages), resumeCost, workload{private: true, cursors: true}},

		{"20b", "20-byte payloads", liveCost, workload{size: 20}},
		{"10kb", "10 KB payloads", liveCost, workload{size: 10 * kb}},
		{"100kb", "100 KB payloads", liveCost, workload{size: 100 * kb}},
		{"1mb", "1 MB payloads", liveCost, workload{size: 1000 * kb}},
		{"binary-100kb", "100 KB, in by `send_binary`", liveCost, workload{size: 100 * kb, in: bySendBinary}},
		{"rest-100kb", "100 KB, in by REST", liveCost, workload{size: 100 * kb, in: byREST}},
		{"client-100kb", "100 KB, in by client broadcasts", liveCost, workload{size: 100 * kb, in: byClients}},
		{"socketio-100kb", "100 KB, out by Socket.IO", liveCost, workload{size: 100 * kb, in: byPublish, channels: 1, out: sio}},
		{"sse-100kb", "100 KB, out by SSE", liveCost, workload{size: 100 * kb, out: sse}},

		{"private", "private topics, under a membership policy", liveCost, workload{private: true}},
		{"skewed-messages", "messages spread over the topics by Zipf's law", liveCost, workload{skewedMessages: true}},
		{"skewed-sockets", "sockets spread over the topics by Zipf's law", liveCost, workload{skewedSockets: true}},
		{"100-topics", "100 topics a socket, still 10 sockets a topic", liveCost, workload{joins: 100, topics: 100 * plainTopics}},
		{"cursors", "joins that can resume, so a cursor on every message", liveCost, workload{cursors: true}},
		{"presence-1000", "presence updates among 1,000 members of one topic", liveCost, crowd},
		{"presence-list", "joins to that topic; each entry of the list is a delivery", presenceListCost, crowd},
		{"tls", "over TLS", liveCost, workload{tls: true}},
	}

	all := make([]scenario, len(variations))
	for i, v := range variations {
		name := "wide-" + v.name
		all[i] = scenario{load: v.load, subject: v.workload.contender("pgcast", v.measure, name), rows: []row{{name: name, unit: costUnit}}}
	}
	plain := workload{}.contender("plain", liveCost, rowNames(all...)...)
	for i := range all {
		all[i].baseline, all[i].sameBaseline = plain, true
	}
	return all
}
