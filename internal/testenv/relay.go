package testenv

import (
	"bytes"
	"net"
	"net/netip"
	"sync"
	"testing"
)

// Tamper decides the fate of one datagram, which it may keep: it returns those to pass on now.
// Calls do not overlap.
type Tamper func(toServer bool, datagram []byte) [][]byte

// Relay passes datagrams between one client and a server on loopback, through tamper, until the
// test ends. It returns the address for the client.
func Relay(t testing.TB, server netip.AddrPort, tamper Tamper) netip.AddrPort {
	t.Helper()
	conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = conn.Close()
		running.Wait()
	})
	running.Go(func() { relay(conn, server, tamper) })
	return netip.MustParseAddrPort(conn.LocalAddr().String())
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
