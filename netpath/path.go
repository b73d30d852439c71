// Package netpath moves a node's datagrams: through AF_XDP where it can, else through the
// kernel's UDP sockets.
//
//	NIC ─ XDP program ─ ours ─ one AF_XDP socket per queue ─┐
//	          └─ the rest ─ kernel ─ two UDP sockets ───────┴─ Receive
//
// An answer leaves by the way that its question came.
package netpath

import "net/netip"

// MaxDatagram is the largest UDP payload that a Path carries, in bytes. It fits an Ethernet
// frame under IPv6 with room for a tunnel.
const MaxDatagram = 1400

// Channel says which of a node's two UDP ports a datagram uses.
type Channel uint8

// The channels.
const (
	Requests Channel = iota
	Feed
)

const channelCount = 2

// Peer is all that is needed to answer a datagram. It is comparable and has no pointers, so
// it can travel through a ring.
type Peer struct {
	IP   [16]byte // IPv4 is mapped into IPv6.
	Port uint16
	MAC  [6]byte // The next hop; zero where the kernel routes.

	local [16]byte // The address that was asked, where a socket listens on many.
}

// Group returns the peer that stands for Options.Multicast, on the Feed channel. Where there is no
// group, what is sent to it is lost.
func Group() Peer { return Peer{IP: [16]byte{0xff}} }

// AddrPort returns the peer's address.
func (p *Peer) AddrPort() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(p.IP).Unmap(), p.Port)
}

// Path moves datagrams in and out of a node. One goroutine may call Receive while another
// calls Send and Flush. None of the three blocks or allocates.
type Path interface {
	// Receive passes up to limit waiting datagrams to deliver, and returns how many it took
	// off the queues. The arguments of deliver are valid only until it returns. Datagrams that
	// are damaged or longer than MaxDatagram are counted but not delivered.
	//
	// Sockets off the fast path, such as the feed's, are read every 100 µs while they are quiet.
	// For that long Receive may return 0 although one of the Descriptors is readable, so wait
	// for those level-triggered, as poll does.
	Receive(limit int, deliver func(on Channel, from *Peer, payload []byte)) int
	// Send queues a copy of payload. It reports false if the queue is full: Flush and try again.
	// The peer must be a copy of one that Receive delivered, or Group, and payload at most
	// MaxDatagram long. A datagram that cannot be sent is lost, as it might be on the wire.
	Send(on Channel, to *Peer, payload []byte) bool
	// Flush hands what is queued to the kernel. It reports false if it must be called again.
	Flush() bool
	// Descriptors returns the files that become readable when Receive has work.
	Descriptors() []int
	// Addr returns the address that a channel is bound to.
	Addr(on Channel) netip.AddrPort
	// Close releases the ports, and detaches whatever was attached. No other call may be running
	// or follow.
	Close() error
}

// Options says where a Path listens. Port 0 picks a free port.
type Options struct {
	Requests, Feed netip.AddrPort
	// XDP asks for AF_XDP on the interface that owns the address of Requests, which can reset
	// that link. The feed shares it if its address is the same or unspecified.
	XDP bool
	// Multicast is where Group leads, if it is set. Datagrams go there from the feed's address and
	// port, out of the interface that owns that address.
	Multicast netip.AddrPort
	// MulticastTTL is how many hops they live. 0 means 1, which no router forwards.
	MulticastTTL uint8
}

// Report says what Open obtained.
type Report struct {
	// Kind is "xdp-zero-copy", "xdp-copy", "xdp-generic" or "udp".
	Kind string
	// Interface owns the address of Requests. It is empty if no single interface does.
	Interface string
	// Shortfall says what is missing, why, and how to get it. It is empty if the best was
	// obtained or XDP was not asked for.
	Shortfall string
}
