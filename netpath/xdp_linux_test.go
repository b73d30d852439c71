package netpath

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/spindle/spindle/internal/testenv"
	"github.com/spindle/spindle/netpath/internal/frame"
)

func (f *fixture) echoByXDP(conn *net.UDPConn) datagram {
	f.t.Helper()
	d := f.echo(conn, []byte(conn.LocalAddr().String()))
	if !d.cameByXDP() {
		f.t.Fatalf("%s was served by the kernel", conn.LocalAddr())
	}
	return d
}

func isAttached(t *testing.T, node *testenv.Namespace) (attached bool) {
	onLink(t, node, func(link netlink.Link) error {
		attached = link.Attrs().Xdp != nil && link.Attrs().Xdp.Attached
		return nil
	})
	return attached
}

func TestRootICMPPasses(t *testing.T) {
	f := onNativeXDP(t)
	var conn net.PacketConn
	var err error
	f.client.Do(func() { conn, err = net.ListenPacket("ip4:icmp", f.client.Addr.String()) })
	check(t, err)
	defer conn.Close()
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	message := []byte{8, 0, 0xf7, 0xff, 0, 0, 0, 0} // An echo request and its checksum.
	_, err = conn.WriteTo(message, &net.IPAddr{IP: f.node.Addr.AsSlice()})
	check(t, err)
	reply := make([]byte, 100)
	n, _, err := conn.ReadFrom(reply)
	if err != nil || n != len(message) || reply[0] != 0 {
		t.Fatalf("got %x, %v; want an echo reply", reply[:n], err)
	}
}

func TestRootTCPPassesOnTheSamePort(t *testing.T) {
	f := onNativeXDP(t)
	f.node.Do(func() {
		listener, err := net.Listen("tcp", f.Addr(Requests).String())
		check(t, err)
		t.Cleanup(func() { _ = listener.Close() })
	})
	f.client.Do(func() {
		conn, err := net.DialTimeout("tcp", f.Addr(Requests).String(), patience)
		check(t, err)
		check(t, conn.Close())
	})
}

func TestRootOtherAddressesAndPortsPass(t *testing.T) {
	f := onNativeXDP(t)
	addAddress(t, f.node, "192.0.2.3/24")
	other := netip.MustParseAddr("192.0.2.3")
	neighbour := open(t, f.node, f.client, Options{
		Requests: netip.AddrPortFrom(other, f.Addr(Requests).Port()),
		Feed:     netip.AddrPortFrom(f.node.Addr, 0),
	}, "udp")
	neighbour.echo(neighbour.dial(Requests), []byte("other address"))
	neighbour.echo(neighbour.dial(Feed), []byte("other port"))
}

func TestRootTheKernelServesWhatIsNotSteered(t *testing.T) {
	f := onNativeXDP(t)
	f.echo(dial(t, f.node, f.Addr(Requests)), []byte("from this host"))
	f.echo(dial(t, f.node, f.Addr(Feed)), []byte("from this host"))
	onLink(t, f.client, func(link netlink.Link) error { return netlink.LinkSetMTU(link, 1300) })
	conn := f.dial(Requests)
	f.write(conn, pattern(MaxDatagram, 1))
	if d := f.receive(1)[0]; d.cameByXDP() || string(d.payload) != string(pattern(MaxDatagram, 1)) {
		t.Errorf("fragments arrived as %+v", d)
	}
}

func TestRootAFeedOnLoopbackStaysOffTheWire(t *testing.T) {
	node, client := testenv.VethPair(t)
	options := anyPorts(node.Addr, true)
	options.Feed = netip.MustParseAddrPort("127.0.0.1:7001")
	f := open(t, node, client, options, "xdp-copy")
	f.echo(dial(t, node, f.Addr(Feed)), []byte("local"))
	outsider := dial(t, client, netip.AddrPortFrom(node.Addr, 7001))
	f.write(outsider, nil)
	if _, err := outsider.Read(make([]byte, 1)); !errors.Is(err, unix.ECONNREFUSED) {
		t.Errorf("from outside: %v, want a refusal", err)
	}
}

func TestRootDamagedAndForgedFramesAreDropped(t *testing.T) {
	f := onNativeXDP(t)
	peer := f.echoByXDP(f.dial(Requests)).from
	header := frame.Header{
		From: frame.Endpoint{MAC: peer.MAC, IP: f.client.Addr.As4(), Port: peer.Port},
		To:   f.Path.(*xdpPath).self[Requests],
	}
	build := func(header frame.Header, payload string) []byte {
		buffer := make([]byte, 100)
		return buffer[:frame.Build(buffer, &header, 0, []byte(payload))]
	}
	damaged, forged := build(header, "damaged"), header
	damaged[frame.HeaderBytes] ^= 1
	forged.From.IP = [4]byte{127, 0, 0, 1}
	onLink(t, f.client, func(link netlink.Link) error {
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		check(t, err)
		for _, raw := range [][]byte{damaged, build(forged, "forged"), build(header, "sound")} {
			check(t, unix.Sendto(fd, raw, 0, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index}))
		}
		return unix.Close(fd)
	})
	if got := f.receive(1)[0].payload; string(got) != "sound" {
		t.Errorf("delivered %q", got)
	}
}

func TestRootEveryQueueIsServed(t *testing.T) {
	node, client := testenv.MultiQueueVethPair(t, 4)
	f := open(t, node, client, anyPorts(node.Addr, true), "xdp-copy")
	conns := make([]*net.UDPConn, 256)
	for i := range conns {
		conns[i] = f.dial(Channel(i % 2))
		f.echoByXDP(conns[i])
	}
	for _, conn := range conns {
		f.write(conn, nil)
	}
	for queue, socket := range f.Path.(*xdpPath).attached.sockets {
		if n, err := unix.Poll([]unix.PollFd{{Fd: int32(socket.FD), Events: unix.POLLIN}}, int(patience.Milliseconds())); n == 0 {
			t.Errorf("no flow used queue %d (%v)", queue, err)
		}
	}
}

func TestRootADeadLinkDoesNotHoldUpTheSender(t *testing.T) {
	f := onNativeXDP(t)
	d := f.echoByXDP(f.dial(Requests))
	onLink(t, f.node, netlink.LinkSetDown)
	for range 3000 {
		f.send(&d)
	}
	f.flush()
	f.echo(dial(t, f.node, f.Addr(Requests)), []byte("from this host"))
}

func fixedPorts(addr netip.Addr) Options {
	return Options{Requests: netip.AddrPortFrom(addr, 7000), Feed: netip.AddrPortFrom(addr, 7001), XDP: true}
}

func TestRootReopens(t *testing.T) {
	node, client := testenv.VethPair(t)
	rounds := 100
	if testing.Short() {
		rounds = 5
	}
	for range rounds {
		f := open(t, node, client, fixedPorts(node.Addr), "xdp-copy")
		f.echoByXDP(f.dial(Requests))
		f.close()
		if isAttached(t, node) {
			t.Fatal("the program outlives Close")
		}
	}
}

const victimVariable = "NETPATH_TEST_VICTIM"

// TestMain doubles as a node that holds an address until it is killed or its input ends.
func TestMain(m *testing.M) {
	addr := os.Getenv(victimVariable)
	if addr == "" {
		os.Exit(m.Run())
	}
	path, report, err := Open(fixedPorts(netip.MustParseAddr(addr)))
	fmt.Println(report.Kind, err)
	_, _ = io.Copy(io.Discard, os.Stdin)
	_ = path.Close()
}

func startVictim(t *testing.T, node *testenv.Namespace) *exec.Cmd {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), victimVariable+"="+node.Addr.String())
	_, err := cmd.StdinPipe()
	check(t, err)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, node.Start(cmd))
	if line, err := bufio.NewReader(output).ReadString('\n'); line != "xdp-copy <nil>\n" || !isAttached(t, node) {
		t.Fatalf("the other process said %q, %v", line, err)
	}
	return cmd
}

func TestRootRestartsAtOnceAfterSIGKILL(t *testing.T) {
	node, client := testenv.VethPair(t)
	victim := startVictim(t, node)
	check(t, victim.Process.Kill())
	f := open(t, node, client, fixedPorts(node.Addr), "xdp-copy")
	f.echoByXDP(f.dial(Requests))
	_ = victim.Wait()
}

func TestRootNothingStaysAttachedAfterSIGKILL(t *testing.T) {
	node, _ := testenv.VethPair(t)
	victim := startVictim(t, node)
	check(t, victim.Process.Kill())
	_ = victim.Wait()
	if isAttached(t, node) {
		t.Error("the program outlives its process")
	}
}
