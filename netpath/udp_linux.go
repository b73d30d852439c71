package netpath

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/spindle/spindle/netpath/internal/udp"
)

// udpPath is a Path through the kernel's sockets, one for each channel.
type udpPath struct {
	*turns
	sockets [channelCount]*udp.Socket
	group   udp.Route
}

func openUDP(options Options) (*udpPath, error) {
	if options.Requests == options.Feed && options.Feed.Port() != 0 {
		return nil, fmt.Errorf("--listen and --feed are both %s; give each a port of its own", options.Feed)
	}
	if err := checkGroup(options); err != nil {
		return nil, err
	}
	requests, err := listen("--listen", options.Requests)
	if err != nil {
		return nil, err
	}
	feed, err := listen("--feed", options.Feed)
	if err != nil {
		_ = requests.Close()
		return nil, err
	}
	p := &udpPath{sockets: [...]*udp.Socket{Requests: requests, Feed: feed}}
	p.turns = newTurns(p.source(Requests), p.source(Feed))
	if group := options.Multicast; group.IsValid() {
		p.group = udp.Route{IP: group.Addr().As16(), Port: group.Port()}
		index := 0
		if nic := owner(feed.Addr.Addr()); nic != nil {
			index = nic.Index
		}
		if err := feed.Multicast(group.Addr(), index, max(1, options.MulticastTTL)); err != nil {
			return nil, errors.Join(fmt.Errorf("feed_multicast %s: %w", group, err), p.Close())
		}
	}
	return p, nil
}

func listen(flag string, addr netip.AddrPort) (*udp.Socket, error) {
	if !addr.IsValid() {
		return nil, fmt.Errorf("%s has no address; give an IP address and a port, such as 127.0.0.1:0", flag)
	}
	socket, err := udp.Listen(addr, MaxDatagram)
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w; %s", flag, addr, err, listenCure(flag, addr, err))
	}
	return socket, nil
}

func listenCure(flag string, addr netip.AddrPort, err error) string {
	switch {
	case errors.Is(err, unix.EADDRINUSE):
		return fmt.Sprintf("stop the program that has the port (`ss -ulpn sport = :%d` names it), or give %s another", addr.Port(), flag)
	case errors.Is(err, unix.EADDRNOTAVAIL):
		return fmt.Sprintf("give %s an address of this host (`ip address` lists them)", flag)
	case errors.Is(err, unix.EACCES):
		return fmt.Sprintf("give %s a port above 1023, or grant CAP_NET_BIND_SERVICE", flag)
	case errors.Is(err, unix.EINVAL) && addr.Addr().IsLinkLocalUnicast():
		return "name the interface of a link-local address, as in [fe80::1%eth0]"
	}
	return fmt.Sprintf("give %s another address", flag)
}

// udpSource is the receiving half of one channel's socket.
type udpSource struct {
	reader *udp.Reader
	on     Channel
	from   Peer // Here, because a local variable would escape through deliver.
}

func (p *udpPath) source(on Channel) source {
	return &udpSource{reader: p.sockets[on].Reader, on: on}
}

func (s *udpSource) receive(limit int, deliver func(Channel, *Peer, []byte)) int {
	taken := s.reader.Read(limit)
	for i := range taken {
		var route udp.Route
		if payload, ok := s.reader.Datagram(i, &route); ok {
			s.from = Peer{IP: route.IP, Port: route.Port, local: route.Local}
			deliver(s.on, &s.from, payload)
		}
	}
	return taken
}

func (p *udpPath) Send(on Channel, to *Peer, payload []byte) bool {
	mustFit(payload)
	if *to == Group() {
		return p.group.Port == 0 || p.sockets[on].Writer.Queue(&p.group, payload)
	}
	return p.sockets[on].Writer.Queue(&udp.Route{IP: to.IP, Port: to.Port, Local: to.local}, payload)
}

func mustFit(payload []byte) {
	if len(payload) > MaxDatagram {
		panic(fmt.Sprintf("netpath: a payload of %d bytes exceeds MaxDatagram (%d)", len(payload), MaxDatagram))
	}
}

func (p *udpPath) Flush() bool {
	requests, feed := p.sockets[Requests].Writer.Flush(), p.sockets[Feed].Writer.Flush()
	return requests && feed
}

func (p *udpPath) Descriptors() []int {
	return []int{p.sockets[Requests].FD, p.sockets[Feed].FD}
}

func (p *udpPath) Addr(on Channel) netip.AddrPort { return p.sockets[on].Addr }

func (p *udpPath) Close() error {
	return errors.Join(p.sockets[Requests].Close(), p.sockets[Feed].Close())
}
