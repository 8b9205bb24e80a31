package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
)

var centrifugoProgram = program{
	path:  func(cfg Config) string { return cfg.Centrifugo },
	start: startCentrifugo,
}

// centrifugoServer speaks Centrifugo's JSON protocol.
type centrifugoServer struct {
	addr   netip.AddrPort
	apiKey string
}

func startCentrifugo(ctx context.Context, t *trial, options serverOptions) (server, error) {
	addr, err := freeLoopbackAddr(ctx)
	if err != nil {
		return nil, err
	}
	s := &centrifugoServer{addr: addr, apiKey: rand.Text()}
	config, err := json.Marshal(s.config(t.databaseURL, options))
	if err != nil {
		return nil, err
	}
	path := filepath.Join(t.dir, "centrifugo.json")
	if err := os.WriteFile(path, config, 0o600); err != nil {
		return nil, err
	}
	return s, t.spawn(ctx, "http://"+addr.String()+"/health", nil, "--config", path)
}

func (s *centrifugoServer) config(databaseURL string, options serverOptions) map[string]any {
	type object = map[string]any
	config := object{
		"usage_stats": object{"disabled": true},
		"log":         object{"level": "warn"},
		"health":      object{"enabled": true},
		"http_server": object{"address": s.addr.Addr(), "port": s.addr.Port()},
		"http_api":    object{"key": s.apiKey},
		// With this queue size and write timeout, overload disconnects nobody.
		"client":    object{"insecure": true, "queue_max_size": 64 << 20},
		"websocket": object{"use_write_buffer_pool": true, "read_buffer_size": 512, "write_timeout": "30s"},
	}
	if options.mapBroker {
		config["map_broker"] = object{"type": "postgres", "postgres": object{"dsn": databaseURL, "use_notify": true, "num_shards": 1}}
		config["channel"] = object{"without_namespace": object{"subscription_type": "map", "map": object{"mode": "persistent", "max_page_size": 2 * liveRows}}}
	}
	if options.memoryBroker || options.mapBroker {
		return config
	}
	postgres := object{"dsn": databaseURL, "use_notify": true, "num_shards": max(1, options.shards)}
	if options.shards > 1 {
		// A notification wakes one shard's reader; the rest would sleep for 100 ms.
		postgres["outbox"] = object{"poll_interval": "20ms"}
	}
	config["broker"] = object{"enabled": true, "type": "postgres", "postgres": postgres}
	return config
}

func (s *centrifugoServer) endpoint() (netip.AddrPort, string) {
	return s.addr, "/connection/websocket"
}

// joinFrame holds both commands, so that a join costs one round trip, as on pgcast.
func (*centrifugoServer) joinFrame(m member) []byte {
	return clientFrame(opText, fmt.Appendf(nil, `{"id":1,"connect":{}}`+"\n"+`{"id":2,"subscribe":{"channel":%q}}`, m.topic))
}

func (*centrifugoServer) packsLines() bool { return true }

func (*centrifugoServer) interpret(message []byte) (reaction, error) {
	switch {
	case string(message) == "{}":
		return reaction{answer: clientFrame(opText, message)}, nil
	case bytes.HasPrefix(message, []byte(`{"id":2,"subscribe"`)):
		return reaction{joined: true}, nil
	case bytes.HasPrefix(message, []byte(`{"id":1,"connect"`)), bytes.HasPrefix(message, []byte(`{"id":3,"publish"`)):
		return reaction{}, nil
	}
	return reaction{}, fmt.Errorf("unexpected message %.300q", message)
}

func (*centrifugoServer) sendSQL(topic, payload string) string {
	return fmt.Sprintf("cf_stream_publish(%s, %s)", topic, payload)
}

func (*centrifugoServer) publishFrame(topic string, payload []byte) []byte {
	return clientFrame(opText, fmt.Appendf(nil, `{"id":3,"publish":{"channel":%q,"data":%s}}`, topic, payload))
}

func (s *centrifugoServer) publishCall(topic string, payload []byte) httpCall {
	return httpCall{
		method: http.MethodPost,
		url:    "http://" + s.addr.String() + "/api/publish",
		header: http.Header{"X-Api-Key": {s.apiKey}, "Content-Type": {"application/json"}},
		body:   fmt.Appendf(nil, `{"channel":%q,"data":%s}`, topic, payload),
		status: http.StatusOK,
	}
}
