package image

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/spindle/spindle/image/internal/network"
)

// Network says how a booted machine joins its IPv4 network. Every field is optional.
type Network struct {
	// Interface is a MAC address, a PCI address such as 0000:3b:00.0, or a name such as eth0,
	// which may change between boots. Empty means the first NIC, in bus order, that has a link.
	Interface string `toml:"interface"`
	// Address is the machine's own, with its network's prefix length. Unset means DHCP.
	Address netip.Prefix `toml:"address"`
	// Gateway is the default route. It overrides the one from DHCP.
	Gateway netip.Addr `toml:"gateway"`
}

// Connect brings up one NIC and returns its address. Call it once. It waits for a link, and for a
// DHCP server, until ctx ends, and logs what it waits for. A lease is renewed until
// [System.PowerOff], whatever becomes of ctx.
func (s *System) Connect(ctx context.Context, n Network) (netip.Prefix, error) {
	if err := n.check(); err != nil {
		return netip.Prefix{}, err
	}
	if !IsInit() {
		return netip.Prefix{}, errNotInit
	}
	nic, err := network.Open(ctx, s.log, n.Interface)
	if err != nil {
		return netip.Prefix{}, err
	}
	if n.Address.IsValid() {
		if err := nic.Assign(n.Address, n.Gateway); err != nil {
			return netip.Prefix{}, err
		}
		return n.Address, nil
	}
	lease, err := nic.Lease(ctx, n.Gateway)
	if err != nil {
		return netip.Prefix{}, err
	}
	address := lease.Address()
	go lease.Keep(s.running)
	return address, nil
}

func (n Network) check() error {
	static, routed := n.Address.IsValid(), n.Gateway.IsValid()
	switch {
	case static && !network.IsHost(n.Address):
		return fmt.Errorf("the address %v is no IPv4 host address: write it like 192.0.2.10/24", n.Address)
	case routed && !network.IsHost(netip.PrefixFrom(n.Gateway, 32)):
		return fmt.Errorf("the gateway %v is no IPv4 host address: write it like 192.0.2.1", n.Gateway)
	case static && routed && !n.Address.Contains(n.Gateway):
		return fmt.Errorf("the gateway %v is outside the network %v: correct one of them", n.Gateway, n.Address.Masked())
	case static && n.Gateway == n.Address.Addr():
		return errors.New("the gateway is the machine's own address: name the router, or leave it out")
	}
	return nil
}
