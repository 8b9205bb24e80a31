//go:build !linux

package bench

import (
	"errors"
	"net/netip"
)

var errLinuxOnly = errors.New("the benchmark runs on Linux only")

type (
	poller  struct{}
	rawConn struct{}
)

func newPoller() (*poller, error)                         { return nil, errLinuxOnly }
func (*poller) dial(netip.AddrPort, int) (rawConn, error) { return rawConn{}, errLinuxOnly }
func (*poller) wait([]int) ([]int, error)                 { return nil, errLinuxOnly }
func (*poller) close()                                    {}
func (rawConn) read([]byte) (int, error)                  { return 0, errLinuxOnly }
func (rawConn) write([]byte) error                        { return errLinuxOnly }
func (rawConn) close()                                    {}
