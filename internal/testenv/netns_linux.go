package testenv

import (
	"fmt"
	"net/netip"
	"os/exec"
	"runtime"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Namespace is a network namespace. It has no name, so tests cannot collide,
// and nothing is left of it when its test's process dies.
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
	node, client = NewNamespace(t), NewNamespace(t)
	node.Interface, node.Addr = "node0", netip.MustParseAddr("192.0.2.1")
	client.Interface, client.Addr = "client0", netip.MustParseAddr("192.0.2.2")
	Veth(queues, End{node, node.Interface, "192.0.2.1/24"}, End{client, client.Interface, "192.0.2.2/24"})
	return node, client
}

// End is one end of a veth. Without a Prefix it has no address.
type End struct {
	In           *Namespace
	Name, Prefix string
}

// Veth joins two namespaces, with that many queues each way, and waits until both ends are up.
func Veth(queues int, a, b End) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.NumRxQueues, attrs.NumTxQueues = a.Name, queues, queues
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = b.Name, netlink.NsFd(b.In.handle)
	a.In.Do(func() { must(a.In.t, "add a veth", netlink.LinkAdd(veth)) })
	a.In.Do(a.bringUp)
	b.In.Do(b.bringUp)
	a.In.AwaitCarrier(a.Name)
	b.In.AwaitCarrier(b.Name)
}

// NewNamespace makes one that has only loopback, and so no Addr or Interface. It requires root.
func NewNamespace(t testing.TB) *Namespace {
	t.Helper()
	Root(t)
	defer borrowThread(t)()
	handle, err := netns.New()
	if err != nil {
		Missing(t, fmt.Sprintf("network namespaces (%v)", err))
	}
	t.Cleanup(func() { _ = handle.Close() })
	n := &Namespace{t: t, handle: handle}
	must(t, "bring up loopback", netlink.LinkSetUp(n.link("lo")))
	return n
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

func (e End) bringUp() {
	link := e.In.link(e.Name)
	if e.Prefix != "" {
		addr, err := netlink.ParseAddr(e.Prefix)
		must(e.In.t, "parse an address", err)
		addr.Flags = unix.IFA_F_NODAD
		must(e.In.t, "add an address", netlink.AddrAdd(link, addr))
	}
	must(e.In.t, "bring up the veth", netlink.LinkSetUp(link))
}

// AwaitCarrier is needed because the kernel drops what is sent before it has noticed the other end.
func (n *Namespace) AwaitCarrier(name string) {
	n.Do(func() {
		Await(n.t, name+" to come up", func() bool { return n.link(name).Attrs().OperState == netlink.OperUp })
	})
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
