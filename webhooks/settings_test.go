package webhooks

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// The guard is called as a function: nothing is dialled.
func TestGuardPassesOnlyPublicAndListedAddresses(t *testing.T) {
	g, err := parseGuard(" 10.1.0.0/16, 192.168.1.7 fd00::/64,")
	require.NoError(t, err)
	for _, address := range []string{"8.8.8.8:8443", "[2606:4700::1]:443", "10.1.2.3:80", "[::ffff:10.1.2.3]:80", "192.168.1.7:1", "[fd00::1]:80"} {
		require.NoError(t, g.check("tcp", address, nil), address)
	}
	for _, address := range []string{
		"127.0.0.1:80", "0.0.0.0:80", "10.2.0.1:80", "172.16.0.1:80", "192.168.1.8:80", "169.254.0.1:80", "100.64.0.1:80", "224.0.0.1:80",
		"[::1]:80", "[::]:80", "[::ffff:127.0.0.1]:80", "[fe80::1%eth0]:80", "[fd01::1]:80", "[64:ff9b::a00:1]:80", "[2002:a00:1::]:80",
	} {
		require.ErrorContains(t, g.check("tcp", address, nil), "PGCAST_WEBHOOK_ALLOW", address)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for want, config := range map[string]Config{
		`PGCAST_WEBHOOK_RETRIES has "5"`:       {Timeout: 1, Retries: "1s,5"},
		`PGCAST_WEBHOOK_RETRIES has "-1s"`:     {Timeout: 1, Retries: "-1s"},
		"PGCAST_WEBHOOK_RETRIES must be":       {Timeout: 1, Retries: ","},
		`PGCAST_WEBHOOK_ALLOW has "localhost"`: {Timeout: 1, Retries: "none", Allow: "localhost"},
		"PGCAST_WEBHOOK_TIMEOUT":               {Retries: "none"},
	} {
		_, err := newSender(config)
		require.ErrorContains(t, err, want)
	}
}

func TestRetryAfterLengthensAPauseWithinABound(t *testing.T) {
	s := schedule{time.Minute}
	for header, least := range map[string]time.Duration{
		"": time.Minute, "1": time.Minute, "-600": time.Minute, "600": 10 * time.Minute, "99999999999999999999": time.Hour,
		time.Now().Add(2 * time.Hour).UTC().Format(http.TimeFormat): time.Hour,
	} {
		_, pause := s.evaluate(1, http.StatusServiceUnavailable, header)
		require.InDelta(t, least*11/10, pause, float64(least/10), header)
	}
	rapid.Check(t, func(t *rapid.T) {
		next, pause := s.evaluate(1, 0, rapid.OneOf(rapid.String(), rapid.StringMatching(`-?[0-9]{1,25}`)).Draw(t, "header"))
		require.Equal(t, retry, next)
		require.GreaterOrEqual(t, pause, time.Minute)
		require.LessOrEqual(t, pause, maxRetryAfter*6/5)
	})
}
