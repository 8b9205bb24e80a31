package webhooks

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"code.dny.dev/ssrf"
)

// Loopback is the value of [Config.Allow] for receivers on the same machine.
const Loopback = "127.0.0.0/8,::1/128"

var publicAddresses = ssrf.New()

// A guard keeps webhooks to public addresses, and the networks that it lists.
type guard []netip.Prefix

func parseGuard(setting string) (guard, error) {
	var allowed guard
	for _, item := range listItems(setting) {
		network, err := netip.ParsePrefix(item)
		if address, addressErr := netip.ParseAddr(item); addressErr == nil {
			network, err = address.Unmap().Prefix(address.Unmap().BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("PGCAST_WEBHOOK_ALLOW has %q, which is not a network: give a list like 10.0.0.0/8,192.168.1.7", item)
		}
		allowed = append(allowed, network)
	}
	return allowed, nil
}

// check is a dialer's Control. It sees the address that is about to be connected to, so no DNS answer gets past it.
func (g guard) check(_, address string, _ syscall.RawConn) error {
	peer, err := netip.ParseAddrPort(address)
	if err != nil {
		return err
	}
	ip := peer.Addr().Unmap().WithZone("")
	if publicAddresses.SafeAddr(ip) == nil || slices.ContainsFunc(g, func(network netip.Prefix) bool { return network.Contains(ip) }) {
		return nil
	}
	return fmt.Errorf("%s is not a public address; to send to it, list its network in PGCAST_WEBHOOK_ALLOW", ip)
}
