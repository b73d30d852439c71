package client

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// join returns a socket that receives one group's datagrams, on the named interface or else on the
// one that leads to a node. Any number of processes may do the same.
func join(group netip.AddrPort, name string, node netip.AddrPort) (*socket, error) {
	ip, port := group.Addr().Unmap(), int(group.Port())
	if !ip.IsMulticast() || port == 0 {
		return nil, fmt.Errorf("cannot join %v: give a multicast address and a port, such as 239.1.1.1:7403", group)
	}
	nic, err := findInterface(name, node)
	if err != nil {
		return nil, fmt.Errorf("cannot join %v: %w: name one of this machine's interfaces", group, err)
	}
	family, enter := unix.AF_INET6, enter6
	if ip.Is4() {
		family, enter = unix.AF_INET, enter4
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM, 0)
	if err != nil {
		return nil, fmt.Errorf("open a socket for %v: %w", group, err)
	}
	unix.CloseOnExec(fd)
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, socketBuffer) // A smaller one only costs retransmissions.
	if err := errors.Join(unix.SetNonblock(fd, true), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), enter(fd, ip, port, nic)); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("cannot join %v on %s: %w", group, nic.Name, err)
	}
	return &socket{poll: [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, addr: group}, nil
}

// enter4 names the interface by an address, which is the form that every system takes.
func enter4(fd int, group netip.Addr, port int, nic *net.Interface) error {
	for _, local := range addresses(nic) {
		if local.Is4() {
			return errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Addr: group.As4(), Port: port}),
				unix.SetsockoptIPMreq(fd, unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP, &unix.IPMreq{Multiaddr: group.As4(), Interface: local.As4()}))
		}
	}
	return errors.New("it has no IPv4 address")
}

func enter6(fd int, group netip.Addr, port int, nic *net.Interface) error {
	return errors.Join(unix.Bind(fd, &unix.SockaddrInet6{Addr: group.As16(), Port: port, ZoneId: uint32(nic.Index)}),
		unix.SetsockoptIPv6Mreq(fd, unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(nic.Index)}))
}

func findInterface(name string, node netip.AddrPort) (*net.Interface, error) {
	if name != "" {
		nic, err := net.InterfaceByName(name)
		if err != nil {
			return nil, fmt.Errorf("interface %q: %w", name, err)
		}
		return nic, nil
	}
	route, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(node)) // It sends nothing.
	if err != nil {
		return nil, err
	}
	defer route.Close()
	source := route.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap().WithZone("")
	nics, err := net.Interfaces()
	for i := range nics {
		if slices.Contains(addresses(&nics[i]), source) {
			return &nics[i], nil
		}
	}
	return nil, cmp.Or(err, fmt.Errorf("no interface leads to %v", node))
}

func addresses(nic *net.Interface) (all []netip.Addr) {
	addrs, _ := nic.Addrs() // An interface that has gone has none.
	for _, addr := range addrs {
		if p, err := netip.ParsePrefix(addr.String()); err == nil {
			all = append(all, p.Addr())
		}
	}
	return all
}
