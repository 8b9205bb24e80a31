package cluster_test

import (
	"flag"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"testing"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"

	"pgcast/internal/apptest"
	"pgcast/internal/faultproxy"
	"pgcast/internal/pgtest"
)

type object = apptest.Object

func TestMain(m *testing.M) {
	// These tests mostly wait for timeouts, so more of them than cores can run at once.
	_ = flag.Set("test.parallel", "10")
	os.Exit(apptest.Main(m))
}

// cluster is a database and, if that is the bus, a NATS server.
type cluster struct {
	t    *testing.T
	db   *pgtest.DB
	nats *natsserver.Server
}

func onEachBus(t *testing.T, test func(*testing.T, *cluster)) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) { test(t, newCluster(t)) })
	t.Run("nats", func(t *testing.T) { test(t, newCluster(t).withNATS()) })
}

func newCluster(t *testing.T) *cluster {
	t.Parallel()
	return &cluster{t: t, db: pgtest.New(t)}
}

func (c *cluster) withNATS() *cluster {
	var err error
	c.nats, err = natsserver.NewServer(&natsserver.Options{Host: "127.0.0.1", Port: natsserver.RANDOM_PORT, NoSigs: true, NoLog: true})
	require.NoError(c.t, err)
	c.nats.Start()
	c.t.Cleanup(c.nats.Shutdown)
	require.True(c.t, c.nats.ReadyForConnections(pgtest.Patience))
	return c
}

func (c *cluster) serve(settings ...string) *apptest.Node {
	if c.nats != nil {
		settings = append([]string{"PGCAST_NATS_URL=" + c.nats.ClientURL()}, settings...)
	}
	return apptest.Serve(c.t, c.db, settings...)
}

// serveBehindProxy starts a node that partition cuts off from the database and from NATS.
func (c *cluster) serveBehindProxy() (node *apptest.Node, partition func() (heal func())) {
	toDatabase, db := apptest.Proxied(c.t, c.db)
	targets := map[*faultproxy.Proxy]int{toDatabase: c.db.Server.Port()}
	settings := []string{"DATABASE_URL=" + db.URL, withMetrics}
	if c.nats != nil {
		port := c.nats.Addr().(*net.TCPAddr).Port
		toNATS, err := faultproxy.Start(faultproxy.TCP, port)
		require.NoError(c.t, err)
		c.t.Cleanup(toNATS.Close)
		targets[toNATS], settings = port, append(settings, "PGCAST_NATS_URL=nats://"+toNATS.Addr())
	}
	return c.serve(settings...), func() func() {
		for proxy := range targets {
			proxy.Switch(faultproxy.Nowhere)
			proxy.Cut()
		}
		return func() {
			for proxy, port := range targets {
				proxy.Switch(port)
			}
		}
	}
}

func join(node *apptest.Node, topics ...string) *apptest.Socket {
	s := node.Dial(apptest.V2)
	for _, topic := range topics {
		s.Join(topic, "", nil)
	}
	return s
}

func expectRejoin(t *testing.T, s *apptest.Socket, topic string) {
	t.Helper()
	told := s.Expect("phx_error")
	require.Equal(t, []string{"realtime:" + topic, "MessagesMissed"}, []string{told.Topic, told.Get("error")})
}

// expectAllToReachAll has each of the sockets broadcast to the topic "x".
func expectAllToReachAll(sockets []*apptest.Socket) {
	for i, sender := range sockets {
		sender.Broadcast("x", strconv.Itoa(i), object{})
		for _, s := range sockets {
			if s != sender {
				s.ExpectBroadcast(strconv.Itoa(i))
			}
		}
	}
}

const withMetrics = "PGCAST_METRICS_ADDR=127.0.0.1:0"

func scrape(t *testing.T, node *apptest.Node) string {
	t.Helper()
	response, err := http.Get("http://" + node.AwaitOutput(`"msg":"serving metrics[^"]*","addr":"([^"]+)"`) + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(text)
}
