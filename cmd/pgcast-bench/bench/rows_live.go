package bench

import (
	"context"
	_ "embed"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing/fstest"

	"github.com/gorilla/websocket"
	"github.com/klauspost/compress/gzhttp"
	"github.com/tidwall/gjson"

	"pgcast/client"
	"pgcast/internal/liveclient"
)

const (
	liveRows, fewLiveRows    = 10_000, 100
	smallTable, largeTable   = 100_000, 10_000_000
	warmLoads, measuredLoads = 5, 21
	liveTopic                = "project:7"

	// A project's rows lie all over the table, as they do when many projects write at once.
	issuesTable = `
		create table issues as select n::bigint as id, n %% %[2]d as project_id, 'Issue ' || md5(n::text) as title,
			(array['open', 'closed'])[1 + n %% 3 / 2] as status, n %% 5 as priority, now() - n * interval '1 second' as created_at
		from generate_series(1, %[1]d) n;
		alter table issues add primary key (id);
		create index on issues (project_id, id);
		analyze issues`
)

func liveScenarios() []scenario {
	load := fmt.Sprintf("a new client of %d rows, from connecting until it is live; the median of %d", liveRows, measuredLoads)
	scenarios := []scenario{{
		load:     load,
		subject:  contender{"pgcast", pgcastProgram, loadLive("live-load", smallTable, liveRows)},
		baseline: contender{"json_agg", pgcastProgram, selectRows},
		rows:     []row{{"live-load", "ms", atMost(2)}},
	}, {
		load:     load + "; a map subscription on Centrifugo's PostgreSQL map broker",
		subject:  contender{"pgcast", pgcastProgram, loadLive("live-map", smallTable, liveRows)},
		baseline: contender{"Centrifugo", centrifugoProgram, loadMap},
		rows:     []row{{"live-map", "ms", atMost(0.5)}},
	}, {
		load:     fmt.Sprintf("a new client of %d rows in a table of %s", fewLiveRows, number(largeTable)),
		subject:  contender{"pgcast", pgcastProgram, loadLive("live-growth", largeTable, fewLiveRows)},
		baseline: contender{"of " + number(smallTable), pgcastProgram, loadLive("live-growth", smallTable, fewLiveRows)},
		rows:     []row{{"live-growth", "ms", atMost(1.2)}},
	}}
	for _, rows := range []int{liveRows, fewLiveRows} {
		name := fmt.Sprint("live-apply-", rows)
		scenarios = append(scenarios, scenario{
			load:      fmt.Sprintf("the JavaScript client applies one change among %d rows, in Node", rows),
			subject:   contender{"pgcast", pgcastProgram, applyInClient(name, rows)},
			baseline:  contender{label: "allowed"},
			published: figures{name: 1},
			rows:      []row{{name, "ms", atMost(1)}},
		})
	}
	return scenarios
}

func (t *trial) createIssues(ctx context.Context, tableRows, topicRows int) error {
	if err := t.exec(ctx, fmt.Sprintf(issuesTable, tableRows, tableRows/topicRows)); err != nil {
		return err
	}
	return t.exec(ctx, "vacuum issues")
}

// timeLoads gives the median time of a load, each of which must find so many rows.
func (t *trial) timeLoads(ctx context.Context, rowName string, want int, load func() (rows int, err error)) (figures, error) {
	var times []float64
	err := t.measure(ctx, func() error {
		for range warmLoads + measuredLoads {
			began := now()
			rows, err := load()
			if times = append(times, milliseconds(now()-began)); err != nil {
				return err
			} else if rows != want {
				return fmt.Errorf("a load found %d rows, not %d", rows, want)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return figures{rowName: slices.Sorted(slices.Values(times[warmLoads:]))[measuredLoads/2]}, nil
}

func loadLive(rowName string, tableRows, topicRows int) func(context.Context, *trial) (figures, error) {
	return func(ctx context.Context, t *trial) (figures, error) {
		s, members, err := startWithMembership(ctx, t, []member{{topic: liveTopic}})
		if err == nil {
			err = t.createIssues(ctx, tableRows, topicRows)
		}
		if err == nil {
			err = t.exec(ctx, "select realtime.watch('issues', 'project:{project_id}', live => true)")
		}
		if err != nil {
			return nil, err
		}
		browser := &http.Client{Transport: gzhttp.Transport(t.http.Transport)} // Like a browser, it accepts zstd.
		return t.timeLoads(ctx, rowName, topicRows, func() (int, error) {
			table := liveclient.Table{Topic: liveTopic, Name: "issues", Token: members[0].token, HTTP: browser}
			err := table.Follow(ctx, s.addr.String(), func() error { return liveclient.ErrStop })
			return len(table.Rows), err
		})
	}
}

// selectRows is what a backend would do for the same rows, on a connection that is open already.
func selectRows(ctx context.Context, t *trial) (figures, error) {
	if err := t.createIssues(ctx, smallTable, liveRows); err != nil {
		return nil, err
	}
	conn, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	return t.timeLoads(ctx, "live-load", liveRows, func() (int, error) {
		var rows []byte
		err := conn.QueryRow(ctx, "select json_agg(t) from issues t where project_id = 7").Scan(&rows)
		return int(gjson.GetBytes(rows, "#").Int()), err
	})
}

func loadMap(ctx context.Context, t *trial) (figures, error) {
	s, err := t.serve(ctx, serverOptions{mapBroker: true})
	if err == nil {
		err = t.createIssues(ctx, smallTable, liveRows)
	}
	if err == nil {
		err = t.exec(ctx, "select count(*) from issues t, cf_map_publish('issues', t.id::text, to_jsonb(t)) where project_id = 7; analyze")
	}
	if err != nil {
		return nil, err
	}
	addr, path := s.endpoint()
	return t.timeLoads(ctx, "live-map", liveRows, func() (int, error) { return subscribeToMap(ctx, "ws://"+addr.String()+path) })
}

// subscribeToMap asks for the whole state in one page, after which Centrifugo makes the subscription live.
func subscribeToMap(ctx context.Context, url string) (int, error) {
	const typeMap, phaseState = 1, 2
	conn, _, err := websocket.DefaultDialer.DialContext(ctx, url, nil) //nolint:bodyclose // gorilla closes it.
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	err = conn.WriteMessage(websocket.TextMessage, fmt.Appendf(nil,
		`{"id":1,"connect":{}}`+"\n"+`{"id":2,"subscribe":{"channel":"issues","type":%d,"phase":%d,"limit":%d}}`, typeMap, phaseState, 2*liveRows))
	for err == nil {
		var frame []byte
		_, frame, err = conn.ReadMessage()
		for reply := range strings.Lines(string(frame)) {
			if !strings.HasPrefix(reply, `{"id":2,`) {
				continue
			}
			result, rows := gjson.Get(reply, "subscribe"), map[string]string{}
			if !result.Exists() || result.Get("phase").Int() != 0 {
				return 0, fmt.Errorf("the subscription is not live: %.300s", reply)
			}
			result.Get("state").ForEach(func(_, entry gjson.Result) bool {
				rows[entry.Get("key").Str] = entry.Get("data").Raw
				return true
			})
			return len(rows), nil
		}
	}
	return 0, err
}

//go:embed live_apply.mjs
var applyScript string

func applyInClient(rowName string, rows int) func(context.Context, *trial) (figures, error) {
	return func(ctx context.Context, t *trial) (figures, error) {
		installed := fstest.MapFS{"package.json": {Data: []byte(`{"exports": "./index.mjs"}`)}, "index.mjs": {Data: client.Module}}
		if err := os.CopyFS(filepath.Join(t.dir, "node_modules", "pgcast"), installed); err != nil {
			return nil, err
		}
		node := exec.CommandContext(ctx, "node", "--input-type=module", "-", strconv.Itoa(rows)) //nolint:gosec // The argument is a number.
		node.Dir, node.Stdin = t.dir, strings.NewReader(applyScript)
		output, err := node.CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("run the client in Node: %w: %s", err, output)
		}
		took, err := strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
		return figures{rowName: took}, err
	}
}
