package testenv

import (
	"bytes"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"testing"
)

// Tamper decides the fate of one datagram, which it may keep: it returns those to pass on now.
// Calls do not overlap.
type Tamper func(toServer bool, datagram []byte) [][]byte

// Relay passes datagrams between one client and a server, through tamper, until the test ends. It
// returns the address for the client. Unless the server is on loopback, call it inside a Namespace.
func Relay(t testing.TB, server netip.AddrPort, tamper Tamper) netip.AddrPort {
	t.Helper()
	local := netip.MustParseAddr("127.0.0.1")
	if !server.Addr().IsLoopback() {
		local = netip.IPv4Unspecified()
	}
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: local.AsSlice()})
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = conn.Close()
		running.Wait()
	})
	running.Go(func() { relay(conn, server, tamper) })
	_ = conn.SetReadBuffer(4 << 20) // A smaller one only loses more.
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), conn.LocalAddr().(*net.UDPAddr).AddrPort().Port())
}

func relay(conn *net.UDPConn, server netip.AddrPort, tamper Tamper) {
	var client netip.AddrPort
	for buffer := make([]byte, 2048); ; {
		n, from, err := conn.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return
		}
		to := client
		if from != server {
			client, to = from, server
		}
		for _, datagram := range tamper(to == server, bytes.Clone(buffer[:n])) {
			_, _ = conn.WriteToUDPAddrPort(datagram, to) // One more loss.
		}
	}
}

// Unreliable doubles and reorders a tenth each of the datagrams, both ways, and may lose a tenth too.
func Unreliable(seed uint64, lossy bool) Tamper {
	random, late := rand.New(rand.NewPCG(seed, 0)), map[bool][][]byte{}
	return func(direction bool, datagram []byte) (out [][]byte) {
		switch fate := random.IntN(10); {
		case fate == 0 && lossy:
		case fate == 1:
			out = [][]byte{datagram, datagram}
		case fate == 2:
			late[direction] = append(late[direction], datagram)
		default:
			out, late[direction] = append([][]byte{datagram}, late[direction]...), nil
		}
		return out
	}
}
