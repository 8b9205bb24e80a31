package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/procfs"

	"pgcast/internal/phoenixclient"
)

const (
	churners = 8
	// A soak has this many periods, each with samplesPerPeriod samples. The first is its warm-up.
	periods, samplesPerPeriod = 4, 20
)

// A gauge is something that a leak would raise.
type gauge struct {
	name string
	// slack is the growth that passes as noise, on top of a tenth.
	slack float64
}

var gauges = [...]gauge{{"Goroutines", 10}, {"Files", 10}, {"Live heap, MB", 0.5}, {"Resident, MB", 8}}

// A Sample is each gauge of each node at one time.
type Sample [nodeCount][len(gauges)]float64

// churn opens short-lived connections, each to a new topic or to a busy one.
func (r *run) churn(ctx context.Context, random *rand.Rand) error {
	token, err := r.token(member)
	for err == nil && r.done() < 1 {
		j := join{addr: r.nodes[random.IntN(len(r.nodes))].front.Addr(), key: r.publishableKey, token: token}
		switch random.IntN(4) {
		case 0:
			j.topic = topics[random.IntN(len(topics))]
		case 1:
			j.topic = topic{fmt.Sprint("closed:", random.Uint64()), true}
		default:
			j.topic = topic{fmt.Sprint("once:", random.Uint64()), false}
		}
		r.visit(ctx, j, random)
		err = sleep(ctx, upTo(random, 200*time.Millisecond))
	}
	return err
}

// visit may fail, since faults go on meanwhile. Only visits that got an answer are counted.
func (r *run) visit(ctx context.Context, j join, random *rand.Rand) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	s, err := protocols[random.IntN(len(protocols))].dial(ctx, j)
	if err != nil {
		return
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	if _, err := s.next(); err != nil {
		return
	}
	r.churned.Add(1)
	socket, isSocket := s.(*phoenixStream)
	wireTopic := phoenixclient.TopicPrefix + j.topic.name
	if isSocket && !slices.Contains(topics, j.topic) {
		_, _ = socket.Send(wireTopic, "presence", object{"event": "track", "payload": object{"visitor": random.Uint32()}})
		_, _ = socket.Send(wireTopic, "broadcast", object{"type": "broadcast", "event": "hello", "payload": object{}})
	}
	_ = sleep(ctx, upTo(random, 200*time.Millisecond))
	if isSocket && random.IntN(2) == 0 {
		_, _ = socket.Send(wireTopic, "phx_leave", object{})
	}
}

func (r *run) sample(ctx context.Context) ([]Sample, error) {
	samples := make([]Sample, periods*samplesPerPeriod)
	for i := range samples {
		if err := r.awaitShare(ctx, (float64(i)+0.5)/float64(len(samples))); err != nil {
			return nil, err
		}
		for index, n := range r.nodes {
			var err error
			if samples[i][index], err = n.measure(ctx); err != nil {
				return nil, fmt.Errorf("measure %s: %w", n.name, err)
			}
		}
		r.logf("goroutines, files, heap and resident MB of each node: %.1f", samples[i])
	}
	return samples, nil
}

var (
	goroutineTotal = regexp.MustCompile(`goroutine profile: total (\d+)`)
	heapAlloc      = regexp.MustCompile(`# HeapAlloc = (\d+)`)
)

func (n *node) measure(ctx context.Context) (values [len(gauges)]float64, err error) {
	process, err := procfs.NewProc(n.process.Pid())
	if err != nil {
		return values, err
	}
	goroutines, goroutinesErr := n.profile(ctx, "goroutine?debug=1", goroutineTotal)
	files, filesErr := process.FileDescriptorsLen()
	live, heapErr := n.profile(ctx, "heap?gc=1&debug=1", heapAlloc)
	stat, statErr := process.Stat()
	return [...]float64{goroutines, float64(files), live / 1e6, float64(stat.ResidentMemory()) / 1e6},
		errors.Join(goroutinesErr, filesErr, heapErr, statErr)
}

func (n *node) profile(ctx context.Context, name string, figure *regexp.Regexp) (float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.process.metricsAddr+"/debug/pprof/"+name, nil)
	if err != nil {
		return 0, err
	}
	request.Close = true // An idle connection would count among the node's files.
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	match := figure.FindSubmatch(text)
	if match == nil {
		return 0, errors.Join(fmt.Errorf("the profile %s lacks its total", name), err)
	}
	return strconv.ParseFloat(string(match[1]), 64)
}

// A trend is the median of each period for one gauge, summed over the nodes:
// clients move between nodes, but their number stays the same.
type trend [periods]float64

func trendOf(samples []Sample, gauge int) (t trend) {
	for period := range t {
		var sums []float64
		for _, sample := range samples[period*samplesPerPeriod:][:samplesPerPeriod] {
			var sum float64
			for _, node := range sample {
				sum += node[gauge]
			}
			sums = append(sums, sum)
		}
		slices.Sort(sums)
		t[period] = sums[len(sums)/2]
	}
	return t
}

func (t trend) grows(g gauge) bool { return t[periods-1] > 1.1*t[1]+nodeCount*g.slack }
