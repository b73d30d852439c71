package netpath

import (
	"net"
	"net/netip"
	"testing"
	"time"
)

func TestBadGroupsAreRefused(t *testing.T) {
	for _, test := range []struct{ feed, group, says string }{
		{"127.0.0.1", "192.0.2.1:7403", "not a multicast group"},
		{"127.0.0.1", "239.1.1.1:0", "port 0"},
		{"127.0.0.1", "[ff15::1]:7403", "both IPv4 or both IPv6"},
		{"::1", "[ff15::1]:7403", "no IPv6 multicast"},
	} {
		options := anyPorts(netip.MustParseAddr(test.feed), false)
		options.Multicast = netip.MustParseAddrPort(test.group)
		refused(t, options, "feed_multicast", test.says)
	}
}

// join returns a member of a group, and the group with the member's port.
func join(t *testing.T, name string, group netip.AddrPort) (*net.UDPConn, netip.AddrPort) {
	nic, err := net.InterfaceByName(name)
	check(t, err)
	member, err := net.ListenMulticastUDP("udp", nic, net.UDPAddrFromAddrPort(group))
	check(t, err)
	t.Cleanup(func() { _ = member.Close() })
	check(t, member.SetDeadline(time.Now().Add(patience)))
	return member, netip.AddrPortFrom(group.Addr(), member.LocalAddr().(*net.UDPAddr).AddrPort().Port())
}

func TestAGroupOnLoopbackReachesLocalMembers(t *testing.T) {
	options := anyPorts(netip.MustParseAddr("127.0.0.1"), false)
	var member *net.UDPConn
	member, options.Multicast = join(t, "lo", netip.MustParseAddrPort("239.1.1.1:0"))
	f := open(t, nil, nil, options, "udp")
	f.send(&datagram{Feed, Group(), []byte("to all")})
	f.flush()
	f.expect(member, []byte("to all"))
}
