package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/netip"
)

var pgcastProgram = program{
	path: func(cfg Config) string { return cfg.Pgcast },
	start: func(ctx context.Context, t *trial, _ serverOptions) (server, error) {
		return startPgcast(ctx, t)
	},
}

// pgcastServer speaks the Phoenix protocol, version 2.0.0.
type pgcastServer struct {
	addr                                 netip.AddrPort
	jwtSecret, publishableKey, secretKey string
}

func migratePgcast(ctx context.Context, t *trial) error {
	output, err := t.command(ctx, []string{"DATABASE_URL=" + t.databaseURL}, "migrate").CombinedOutput()
	if err != nil {
		return fmt.Errorf("pgcast migrate: %w: %s", err, output)
	}
	return nil
}

func startPgcast(ctx context.Context, t *trial, env ...string) (*pgcastServer, error) {
	if err := migratePgcast(ctx, t); err != nil {
		return nil, err
	}
	return servePgcast(ctx, t, env...)
}

// pgcastKeys are the same for all nodes.
var pgcastKeys = pgcastServer{
	jwtSecret:      rand.Text() + rand.Text(),
	publishableKey: "sb_publishable_" + rand.Text(),
	secretKey:      "sb_secret_" + rand.Text(),
}

// servePgcast starts a node on a database that has been migrated.
func servePgcast(ctx context.Context, t *trial, env ...string) (*pgcastServer, error) {
	addr, err := freeLoopbackAddr(ctx)
	if err != nil {
		return nil, err
	}
	s := pgcastKeys
	s.addr = addr
	env = append(env,
		"DATABASE_URL="+t.databaseURL,
		"PGCAST_ADDR="+addr.String(),
		"PGCAST_JWT_SECRET="+s.jwtSecret,
		"PGCAST_PUBLISHABLE_KEY="+s.publishableKey,
		"PGCAST_SECRET_KEY="+s.secretKey,
	)
	if t.cfg.ProfileDir != "" {
		metrics, err := freeLoopbackAddr(ctx)
		if err != nil {
			return nil, err
		}
		env = append(env, "PGCAST_METRICS_ADDR="+metrics.String())
		t.profileURL = "http://" + metrics.String() + "/debug/pprof/profile"
	}
	scheme := "http://"
	if t.tls != nil {
		scheme = "https://"
	}
	return &s, t.spawn(ctx, scheme+addr.String()+"/readyz", env, "serve")
}

func (s *pgcastServer) endpoint() (netip.AddrPort, string) {
	return s.addr, "/realtime/v1/websocket?vsn=2.0.0&apikey=" + s.publishableKey
}

func (*pgcastServer) joinFrame(m member) []byte {
	return clientFrame(opText, fmt.Appendf(nil, `["1","1","realtime:%s","phx_join",%s]`, m.topic, joinPayload(m)))
}

// joinPayload asks for a sender's own broadcasts too, which Centrifugo always delivers.
func joinPayload(m member) string {
	var token, past, presence string
	if m.token != "" {
		token = fmt.Sprintf(`"access_token":%q,`, m.token)
	}
	if m.resumeAfter != "" {
		past = `,"resume":{"after":` + m.resumeAfter + `}`
	}
	if m.replay > 0 {
		past += fmt.Sprintf(`,"replay":{"since":0,"limit":%d}`, m.replay)
	}
	if m.presence {
		presence = `,"presence":{"enabled":true}`
	}
	return fmt.Sprintf(`{%s"config":{"private":%t,"broadcast":{"self":true%s}%s}}`, token, m.token != "", past, presence)
}

func (*pgcastServer) packsLines() bool { return false }

func (*pgcastServer) interpret(message []byte) (reaction, error) {
	if bytes.Contains(message, []byte(`"phx_reply"`)) && bytes.Contains(message, []byte(`"status":"ok"`)) {
		isForPush := bytes.HasPrefix(message, []byte(`["1","2",`))
		return reaction{joined: !isForPush}, nil
	}
	if bytes.Contains(message, []byte(`"pgcast:cursor"`)) {
		return reaction{}, nil
	}
	return reaction{}, fmt.Errorf("unexpected message %.300q", message)
}

func (*pgcastServer) sendSQL(topic, payload string) string {
	return realtimeSend(topic, payload, false)
}

func realtimeSend(topic, payload string, private bool) string {
	return fmt.Sprintf("realtime.send(%s, 'e', %s, %t)", payload, topic, private)
}

// publishFrame uses the binary form with a JSON payload, as Supabase's JavaScript client does.
func (*pgcastServer) publishFrame(topic string, payload []byte) []byte {
	const kindPush, encodingJSON, joinRef, ref, event = 3, 1, "1", "2", "e"
	topic = "realtime:" + topic
	push := []byte{kindPush, byte(len(joinRef)), byte(len(ref)), byte(len(topic)), byte(len(event)), 0, encodingJSON}
	return clientFrame(opBinary, append(append(push, joinRef+ref+topic+event...), payload...))
}

func (s *pgcastServer) publishCall(topic string, payload []byte) httpCall {
	return httpCall{
		method: http.MethodPost,
		url:    "http://" + s.addr.String() + "/realtime/v1/api/broadcast/" + topic + "/events/e",
		header: http.Header{"Apikey": {s.secretKey}, "Content-Type": {"application/json"}},
		body:   payload,
		status: http.StatusAccepted,
	}
}
