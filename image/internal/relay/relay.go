// Package relay forwards UDP ports of the host into a QEMU guest.
//
// QEMU's user network forwards UDP itself, but when it is restricted it drops every datagram from
// the guest, replies included. So the relay sits on a hub beside it:
//
//	guest's NIC ─ hub ┬ user network: ARP, DHCP, TCP forwards
//	                  └ relay ─ UDP sockets ─ clients
//
// The guest sees each client as a port on the host's address, and can reach only those.
package relay

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
)

const (
	// Clients get the ports from firstPort up, in turn; the oldest gives way when they run out.
	firstPort  = 49152
	maxClients = 1<<16 - firstPort

	lengthSize   = 4 // QEMU's stream sockets put a big-endian length before each frame.
	maxFrameSize = 1 << 17
	socketBuffer = 4 << 20
)

type forward struct {
	socket    *net.UDPConn
	guestPort uint16
}

type client struct {
	forward
	address netip.AddrPort
}

// Relay is a set of forwarded ports. The zero value has none.
type Relay struct {
	forwards []forward

	mu      sync.Mutex
	ports   map[client]uint16
	clients map[uint16]client
	turn    uint16
}

// Listen takes a port of the host, to forward it once Serve runs.
func (r *Relay) Listen(host netip.AddrPort, guestPort uint16) error {
	socket, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(host))
	if err != nil {
		return err
	}
	r.forwards = append(r.forwards, forward{socket, guestPort})
	return socket.SetReadBuffer(socketBuffer)
}

// Close frees the host's ports.
func (r *Relay) Close() {
	for _, f := range r.forwards {
		_ = f.socket.Close() // It holds nothing to flush, and may be closed already.
	}
}

// Serve relays between the ports and QEMU's hub until the hub's end closes, and then closes r.
// Each Write on hub must be atomic, as it is on a [net.Conn].
func (r *Relay) Serve(hub io.ReadWriter) {
	r.ports, r.clients = map[client]uint16{}, map[uint16]client{}
	var inbound sync.WaitGroup
	for _, f := range r.forwards {
		inbound.Go(func() { r.toGuest(f, hub) })
	}
	r.fromGuest(bufio.NewReader(hub))
	r.Close()
	inbound.Wait()
}

func (r *Relay) toGuest(f forward, hub io.Writer) {
	payload := make([]byte, maxPayload+1)
	frame := make([]byte, lengthSize)
	for {
		n, from, err := f.socket.ReadFromUDPAddrPort(payload)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil || n > maxPayload {
			continue
		}
		frame = appendToGuest(frame[:lengthSize], datagram{r.portOf(client{f, from}), f.guestPort, payload[:n]})
		be.PutUint32(frame, uint32(len(frame)-lengthSize))
		if _, err := hub.Write(frame); err != nil {
			return
		}
	}
}

func (r *Relay) fromGuest(hub io.Reader) {
	buffer := make([]byte, maxFrameSize)
	for {
		if _, err := io.ReadFull(hub, buffer[:lengthSize]); err != nil || be.Uint32(buffer) > maxFrameSize {
			return
		}
		frame := buffer[:be.Uint32(buffer)]
		if _, err := io.ReadFull(hub, frame); err != nil {
			return
		}
		if d, ok := parseFromGuest(frame); ok {
			r.deliver(d)
		}
	}
}

func (r *Relay) deliver(d datagram) {
	r.mu.Lock()
	to, known := r.clients[d.hostPort]
	r.mu.Unlock()
	if known && to.guestPort == d.guestPort {
		_, _ = to.socket.WriteToUDPAddrPort(d.payload, to.address) // UDP may lose it.
	}
}

func (r *Relay) portOf(c client) uint16 {
	r.mu.Lock()
	defer r.mu.Unlock()
	port, known := r.ports[c]
	if !known {
		port, r.turn = firstPort+r.turn, (r.turn+1)%maxClients
		delete(r.ports, r.clients[port])
		r.ports[c], r.clients[port] = port, c
	}
	return port
}
