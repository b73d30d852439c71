package benchmarks

import (
	"errors"
	"net"
	"net/netip"
	"runtime"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// echoWire is two network namespaces and a veth between them. They have no names, so nothing is
// left of them however the process ends.
type echoWire struct{ server, client netns.NsHandle }

func newEchoWire() (*echoWire, error) {
	w := &echoWire{netns.None(), netns.None()}
	err := onSpareThread(func() (err error) {
		if w.client, err = netns.New(); err != nil {
			return err
		}
		if w.server, err = netns.New(); err != nil {
			return err
		}
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.NumRxQueues, attrs.NumTxQueues = "server", 1, 1
		veth := netlink.NewVeth(attrs)
		veth.PeerName, veth.PeerNamespace = "client", netlink.NsFd(w.client)
		return errors.Join(netlink.LinkAdd(veth), bringUp("server", echoServerAddr))
	})
	if err == nil {
		err = w.atClient(func() error { return errors.Join(bringUp("client", echoClientAddr), awaitCarrier("client")) })
	}
	if err == nil {
		err = w.atServer(func() error { return awaitCarrier("server") })
	}
	if err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func bringUp(name string, addr netip.Addr) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	prefix := &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(24, 32)}
	return errors.Join(netlink.AddrAdd(link, &netlink.Addr{IPNet: prefix}), netlink.LinkSetUp(link))
}

func awaitCarrier(name string) error {
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if link, err := netlink.LinkByName(name); err != nil || link.Attrs().OperState == netlink.OperUp {
			return err
		}
	}
	return errors.New("the veth did not come up")
}

func (w *echoWire) atServer(f func() error) error { return within(w.server, f) }
func (w *echoWire) atClient(f func() error) error { return within(w.client, f) }

func within(namespace netns.NsHandle, f func() error) error {
	return onSpareThread(func() error {
		if err := netns.Set(namespace); err != nil {
			return err
		}
		return f()
	})
}

// onSpareThread runs f on a thread that nothing uses afterwards, so f may change its namespace.
func onSpareThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- f()
	}()
	return <-done
}

func (w *echoWire) close() { _, _ = w.server.Close(), w.client.Close() } // They fail only if they were never opened.
