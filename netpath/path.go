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

// Peer is all that is needed to answer a datagram. It is comparable and has no pointers, so
// it can travel through a ring.
type Peer struct {
	IP   [16]byte // IPv4 is mapped into IPv6.
	Port uint16
	MAC  [6]byte // The next hop; zero where the kernel routes.
}

// AddrPort returns the peer's address.
func (p *Peer) AddrPort() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(p.IP).Unmap(), p.Port)
}

// Path moves datagrams in and out of a node. One goroutine may call Receive while another
// calls Send and Flush. None of the three blocks or allocates.
type Path interface {
	// Receive passes up to limit waiting datagrams to deliver, and returns how many it took
	// off the queues. The arguments of deliver are valid only until it returns.
	Receive(limit int, deliver func(on Channel, from *Peer, payload []byte)) int
	// Send queues a copy of payload. It reports false if the queue is full: Flush and try again.
	Send(on Channel, to *Peer, payload []byte) bool
	// Flush hands what is queued to the kernel. It reports false if it must be called again.
	Flush() bool
	// Descriptors returns the files that become readable when Receive has work.
	Descriptors() []int
	// Addr returns the address that a channel is bound to.
	Addr(on Channel) netip.AddrPort
	// Close releases the ports, and detaches whatever was attached.
	Close() error
}
