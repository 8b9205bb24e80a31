package server_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyASessionOfAnotherNodeIsBlamedOnTheLoadBalancer(t *testing.T) {
	_, node := start(t)
	p := openPoller(t, node)
	p.post(`40{"token":"not.a.token"}`)
	require.Contains(t, p.next(), "MalformedJWT")
	require.Equal(t, "1", p.next())
	p.requireGone() // A client sends its own close packet, or its upgrade, after the node has closed.

	require.Equal(t, http.StatusBadRequest, node.Request(http.MethodGet, "/socket.io/?transport=pigeon", "").Status)
	node.AwaitOutput("transport must be")
	require.NotContains(t, node.Output(), "load balancer")

	require.Equal(t, http.StatusBadRequest, node.Request(http.MethodGet, pollingPath+"&sid=elsewhere", "").Status)
	node.AwaitOutput("load balancer")
}
