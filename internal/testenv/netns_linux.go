package testenv

import (
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// Namespace is a network namespace that holds one end of a veth. It has no name, so tests cannot
// collide, and nothing is left of it when its test's process dies.
type Namespace struct {
	Addr      netip.Addr // In a /24 with the other end.
	Interface string

	t      testing.TB
	handle netns.NsHandle
}

// VethPair makes two fresh namespaces, joined by a veth and with loopback up. It requires root.
func VethPair(t testing.TB) (node, client *Namespace) {
	t.Helper()
	return MultiQueueVethPair(t, 1)
}

// MultiQueueVethPair is VethPair with that many queues each way.
func MultiQueueVethPair(t testing.TB, queues int) (node, client *Namespace) {
	t.Helper()
	Root(t)
	node, client = newNamespace(t, "node0", "192.0.2.1"), newNamespace(t, "client0", "192.0.2.2")
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.NumRxQueues, attrs.NumTxQueues = node.Interface, queues, queues
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = client.Interface, netlink.NsFd(client.handle)
	node.Do(func() { must(t, "add a veth", netlink.LinkAdd(veth)) })
	node.Do(node.bringUp)
	client.Do(client.bringUp)
	node.Do(node.awaitCarrier)
	client.Do(client.awaitCarrier)
	return node, client
}

func newNamespace(t testing.TB, nic, addr string) *Namespace {
	t.Helper()
	defer borrowThread(t)()
	handle, err := netns.New()
	if err != nil {
		Missing(t, fmt.Sprintf("network namespaces (%v)", err))
	}
	t.Cleanup(func() { _ = handle.Close() })
	return &Namespace{Addr: netip.MustParseAddr(addr), Interface: nic, t: t, handle: handle}
}

// borrowThread lets the calling goroutine change namespace until it calls restore.
func borrowThread(t testing.TB) (restore func()) {
	runtime.LockOSThread()
	home, err := netns.Get()
	must(t, "open this thread's namespace", err)
	return func() {
		defer home.Close()
		must(t, "return from a namespace", netns.Set(home)) // On failure the thread ends with its goroutine.
		runtime.UnlockOSThread()
	}
}

func (n *Namespace) bringUp() {
	must(n.t, "bring up loopback", netlink.LinkSetUp(n.link("lo")))
	link := n.link(n.Interface)
	addr := &netlink.Addr{IPNet: &net.IPNet{IP: n.Addr.AsSlice(), Mask: net.CIDRMask(24, 32)}}
	must(n.t, "add an address", netlink.AddrAdd(link, addr))
	must(n.t, "bring up the veth", netlink.LinkSetUp(link))
}

// awaitCarrier is needed because the kernel drops what is sent before it has noticed the other end.
func (n *Namespace) awaitCarrier() {
	deadline := time.Now().Add(10 * time.Second)
	for n.link(n.Interface).Attrs().OperState != netlink.OperUp {
		if time.Now().After(deadline) {
			n.t.Fatalf("%s did not come up", n.Interface)
		}
		time.Sleep(time.Millisecond)
	}
}

func (n *Namespace) link(name string) netlink.Link {
	link, err := netlink.LinkByName(name)
	must(n.t, "find "+name, err)
	return link
}

// Do runs f inside the namespace, on the calling goroutine, so f may fail the test. Sockets that f
// opens stay inside; goroutines that it starts run outside.
func (n *Namespace) Do(f func()) {
	n.t.Helper()
	defer borrowThread(n.t)()
	must(n.t, "enter a namespace", netns.Set(n.handle))
	f()
}

// Start starts a process inside the namespace, and kills it at cleanup if it still runs. Its /sys
// is the host's, and so lists the host's interfaces.
func (n *Namespace) Start(cmd *exec.Cmd) (err error) {
	n.Do(func() { err = cmd.Start() })
	if err == nil {
		n.t.Cleanup(func() { _ = cmd.Process.Kill() })
	}
	return err
}

func must(t testing.TB, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}
