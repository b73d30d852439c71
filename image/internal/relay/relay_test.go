package relay

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"
)

// echo turns a frame around as an echo server would. Swapping leaves the checksums right.
func echo(frame []byte) []byte {
	reply := slices.Clone(frame)
	for _, pair := range []struct{ at, size int }{{0, 6}, {26, 4}, {34, 2}} {
		copy(reply[pair.at:], frame[pair.at+pair.size:][:pair.size])
		copy(reply[pair.at+pair.size:], frame[pair.at:][:pair.size])
	}
	return reply
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestSumMatchesRFC1071(t *testing.T) {
	if got := sum(0, []byte{0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7}); got != 0xddf2 {
		t.Fatalf("got %#x", got)
	}
}

func TestEachClientGetsOnlyItsReplies(t *testing.T) {
	var r Relay
	must(t, r.Listen(netip.MustParseAddrPort("127.0.0.1:0"), 7000))
	hub, guest := net.Pipe()
	done := make(chan struct{})
	go func() { r.Serve(hub); close(done) }()
	deadline := time.Now().Add(30 * time.Second)
	must(t, guest.SetDeadline(deadline))
	send := func(frame []byte) {
		_, err := guest.Write(append(be.AppendUint32(nil, uint32(len(frame))), frame...))
		must(t, err)
	}

	names, clients, frames := []string{"one", "two"}, []net.Conn{}, [][]byte{}
	for _, name := range names {
		c, err := net.Dial("udp4", r.forwards[0].socket.LocalAddr().String())
		must(t, err)
		defer c.Close()
		_, oversizeErr := c.Write(make([]byte, maxPayload+1)) // Dropped, not cut.
		_, writeErr := c.Write([]byte(name))
		frame := make([]byte, lengthSize+ethernetSize+ipSize+udpSize+len(name))
		_, readErr := io.ReadFull(guest, frame)
		must(t, oversizeErr, writeErr, readErr, c.SetDeadline(deadline))
		clients, frames = append(clients, c), append(frames, frame[lengthSize:])
	}
	send(echo(appendToGuest(nil, datagram{firstPort, 7001, []byte("from a port that is not forwarded")})))
	send(echo(appendToGuest(nil, datagram{firstPort + 2, 7000, []byte("to no client")})))
	send(echo(frames[1]))
	send(echo(frames[0]))
	for i, c := range clients {
		reply := make([]byte, 100)
		if n, err := c.Read(reply); err != nil || string(reply[:n]) != names[i] {
			t.Errorf("client %s got %q, %v", names[i], reply[:n], err)
		}
	}
	must(t, guest.Close())
	<-done
}

func TestClientTableIsBounded(t *testing.T) {
	r := Relay{ports: map[client]uint16{}, clients: map[uint16]client{}}
	for i := range maxClients + 10 {
		c := client{address: netip.AddrPortFrom(netip.IPv4Unspecified(), uint16(i))}
		if port := r.portOf(c); port < firstPort || r.clients[port] != c || r.portOf(c) != port {
			t.Fatalf("client %d has port %d", i, port)
		}
	}
	if len(r.ports) != maxClients || len(r.clients) != maxClients {
		t.Fatalf("%d ports and %d clients", len(r.ports), len(r.clients))
	}
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte("odd"), uint16(1))
	f.Add(echo(appendToGuest(nil, datagram{1, 2, []byte("seed")})), uint16(65535))
	f.Fuzz(func(t *testing.T, data []byte, port uint16) {
		if d, ok := parseFromGuest(data); ok && !bytes.Contains(data, d.payload) {
			t.Fatal("the payload is not from the frame")
		}
		if len(data) == 0 || len(data) > maxPayload {
			return
		}
		frame := echo(appendToGuest(nil, datagram{port, ^port, data}))
		if d, ok := parseFromGuest(frame); !ok || d.hostPort != port || d.guestPort != ^port || !bytes.Equal(d.payload, data) {
			t.Fatalf("got %v, %t", d, ok)
		}
		frame[len(frame)-1] ^= 1
		if _, ok := parseFromGuest(frame); ok {
			t.Fatal("a damaged frame passed")
		}
	})
}
