// Package veth makes a private network for benchmarks of the packet path. It needs root.
package veth

import "net/netip"

// The addresses of a Wire's two ends.
var ServerAddr, ClientAddr = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
