package testenv

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
)

// LAN makes fresh namespaces on one bridge, which has a namespace of its own. It requires root.
func LAN(t testing.TB, hosts int) []*Namespace {
	t.Helper()
	hub := NewNamespace(t)
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	bridge.Name = "hub"
	hub.Do(func() {
		must(t, "add a bridge", netlink.LinkAdd(bridge))
		must(t, "bring up the bridge", netlink.LinkSetUp(bridge))
	})
	all := make([]*Namespace, hosts)
	for i := range all {
		host, port := NewNamespace(t), fmt.Sprint("port", i)
		host.Interface, host.Addr = "lan0", netip.AddrFrom4([4]byte{192, 0, 2, byte(1 + i)})
		Veth(1, End{In: hub, Name: port}, End{host, host.Interface, host.Addr.String() + "/24"})
		hub.Do(func() { must(t, "join the bridge", netlink.LinkSetMaster(hub.link(port), bridge)) })
		all[i] = host
	}
	return all
}
