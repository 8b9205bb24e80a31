package main

import (
	"cmp"
	"net"
	"os"

	"github.com/alecthomas/kong"
)

// applyPort completes PGCAST_ADDR from PORT, by which hosting platforms say where they send requests.
// Only serve and its health check go by PORT alone: in a developer's shell it is often another program's.
func applyPort(parser *kong.Kong, args []string) {
	var command string
	if traced, err := kong.Trace(parser, args); err == nil {
		command = traced.Command()
	}
	addr, port := os.Getenv("PGCAST_ADDR"), os.Getenv("PORT")
	if net.ParseIP(addr) != nil || addr == "" && port != "" && (command == "serve" || command == "health") {
		_ = os.Setenv("PGCAST_ADDR", net.JoinHostPort(addr, cmp.Or(port, "4000")))
	}
}
