package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPortCompletesTheAddress(t *testing.T) {
	for _, c := range []struct{ command, addr, port, want string }{
		{"serve", "", "8080", ":8080"}, {"health", "", "8080", ":8080"}, {"dev", "", "8080", ""}, {"serve", "", "", ""},
		{"serve", "127.0.0.1:1", "8080", "127.0.0.1:1"}, {"serve", "0.0.0.0", "8080", "0.0.0.0:8080"}, {"dev", "::1", "", "[::1]:4000"},
		{"--dev-dir x serve", "", "8080", ":8080"}, {"--dev-dir serve dev", "", "8080", ""},
	} {
		t.Setenv("PGCAST_ADDR", c.addr)
		t.Setenv("PORT", c.port)
		applyPort(newParser(new(commands)), strings.Fields(c.command))
		require.Equal(t, c.want, os.Getenv("PGCAST_ADDR"), c)
	}
}
