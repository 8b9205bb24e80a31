package bench

import (
	"context"
	_ "embed"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
)

var floorProgram = program{
	path:  func(cfg Config) string { return cfg.Bun },
	start: startFloor,
}

//go:embed floor.mjs
var floorScript []byte

// floorSchema has the writer store a row, as pgcast's does, and put the whole payload in a notification.
const floorSchema = `
create table relayed (id bigint generated always as identity primary key, topic text, payload jsonb);
create function relay(topic text, payload jsonb) returns void language plpgsql as $$ begin
	insert into relayed (topic, payload) values (topic, payload);
	perform pg_notify('relay', topic || ' ' || payload::text);
end $$`

// floorServer is the relay of floor.mjs, which shows what the machine needs for the job with no guarantees.
type floorServer struct{ addr netip.AddrPort }

func startFloor(ctx context.Context, t *trial, _ serverOptions) (server, error) {
	addr, err := freeLoopbackAddr(ctx)
	if err != nil {
		return nil, err
	}
	if err := t.exec(ctx, floorSchema); err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(t.dir, "floor.mjs"), floorScript, 0o600); err != nil {
		return nil, err
	}
	env := []string{"DATABASE_URL=" + t.databaseURL, fmt.Sprint("PORT=", addr.Port())}
	return floorServer{addr}, t.spawn(ctx, "http://"+addr.String(), env, "floor.mjs")
}

func (s floorServer) endpoint() (netip.AddrPort, string) { return s.addr, "/" }

func (floorServer) joinFrame(m member) []byte { return clientFrame(opText, []byte(m.topic)) }

func (floorServer) packsLines() bool { return false }

func (floorServer) interpret(message []byte) (reaction, error) {
	if string(message) != "joined" {
		return reaction{}, fmt.Errorf("unexpected message %.300q", message)
	}
	return reaction{joined: true}, nil
}

func (floorServer) sendSQL(topic, payload string) string {
	return fmt.Sprintf("relay(%s, %s)", topic, payload)
}
