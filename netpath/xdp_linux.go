package netpath

import (
	"errors"
	"net/netip"

	"github.com/spindle/spindle/netpath/internal/frame"
	"github.com/spindle/spindle/netpath/internal/xsk"
)

// xdpPath is a Path through AF_XDP. The kernel's sockets stay open beside it: they reserve the
// ports, and serve what the program does not steer, such as fragments and this host's own clients.
type xdpPath struct {
	*turns
	kernel   *udpPath
	attached *attachment
	sender   *xsk.Sender
	self     [channelCount]frame.Endpoint

	_      [64]byte // Keeps nextID off the receiving goroutine's cache lines.
	nextID uint16
	_      [64]byte
}

func newXDPPath(kernel *udpPath, attached *attachment) *xdpPath {
	p := &xdpPath{kernel: kernel, attached: attached, sender: attached.sockets[0].Sender}
	for on := range Channel(channelCount) {
		p.self[on] = frame.Endpoint{
			MAC:  [6]byte(attached.nic.HardwareAddr),
			IP:   kernel.Addr(Requests).Addr().As4(),
			Port: kernel.Addr(on).Port(),
		}
	}
	queues := &rota{}
	for _, socket := range attached.sockets {
		queues.sources = append(queues.sources, &xdpSource{receiver: socket.Receiver, requestsPort: p.self[Requests].Port})
	}
	p.turns = newTurns(queues, &rota{sources: []source{kernel.source(Requests), kernel.source(Feed)}})
	return p
}

// xdpSource is one receive queue.
type xdpSource struct {
	receiver     *xsk.Receiver
	requestsPort uint16
	from         Peer // Here, because a local variable would escape through deliver.
}

func (s *xdpSource) receive(limit int, deliver func(Channel, *Peer, []byte)) int {
	taken := min(limit, s.receiver.Waiting())
	if taken == 0 {
		return 0
	}
	for range taken {
		var header frame.Header
		if payload, ok := frame.Parse(s.receiver.Next(), &header); ok {
			s.from = Peer{IP: netip.AddrFrom4(header.From.IP).As16(), Port: header.From.Port, MAC: header.From.MAC}
			deliver(s.channel(header.To.Port), &s.from, payload)
		}
	}
	s.receiver.Release()
	return taken
}

// channel relies on the program, which steers no third port.
func (s *xdpSource) channel(port uint16) Channel {
	if port == s.requestsPort {
		return Requests
	}
	return Feed
}

func (p *xdpPath) Send(on Channel, to *Peer, payload []byte) bool {
	if to.MAC == [6]byte{} {
		return p.kernel.Send(on, to, payload)
	}
	mustFit(payload)
	buffer := p.sender.Buffer()
	if buffer == nil {
		return p.sender.Down() // A dead link loses datagrams; it does not hold up the sender.
	}
	header := frame.Header{From: p.self[on], To: frame.Endpoint{MAC: to.MAC, IP: [4]byte(to.IP[12:]), Port: to.Port}}
	p.nextID++
	p.sender.Queue(frame.Build(buffer, &header, p.nextID, payload))
	return true
}

func (p *xdpPath) Flush() bool {
	direct, kernel := p.sender.Flush(), p.kernel.Flush()
	return direct && kernel
}

func (p *xdpPath) Descriptors() []int {
	descriptors := p.kernel.Descriptors()
	for _, socket := range p.attached.sockets {
		descriptors = append(descriptors, socket.FD)
	}
	return descriptors
}

func (p *xdpPath) Addr(on Channel) netip.AddrPort { return p.kernel.Addr(on) }

// Close frees the ports last, so that whoever gets them next finds the interface free too.
func (p *xdpPath) Close() error {
	return errors.Join(p.attached.close(), p.kernel.Close())
}
