package appliance

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/image"
)

// Boot is the whole life of the image's PID 1, and never returns. When ctx ends it stops the node
// and switches the machine off. After a fault it stays up, with the fault on the console.
func Boot(ctx context.Context, newService func() service.Service, log *slog.Logger) {
	image.Halt(log, boot(ctx, newService, log))
}

func boot(ctx context.Context, newService func() service.Service, log *slog.Logger) error {
	system, err := image.Boot(log, wantedCmdline)
	if err != nil {
		return err
	}
	c, err := ParseImageConfig(system.Config)
	if err != nil {
		return fmt.Errorf("spindle.toml on the configuration partition: %w", err)
	}
	c.Log = log
	if c, err = prepareMachine(ctx, system, c); err != nil {
		return err
	}
	if err := Run(ctx, c, newService); err != nil {
		return err
	}
	return system.PowerOff()
}

// ParseImageConfig is ParseConfig for a node in an image, where the defaults are XDP and every
// port on the machine's own address.
func ParseImageConfig(text []byte) (Config, error) {
	c, err := ParseConfig(text)
	if err != nil {
		return c, err
	}
	if c.Data != "" {
		return c, fmt.Errorf("data = %q: an image keeps its journal on its data partition, so leave the key out", c.Data)
	}
	if c.Archive != "" {
		return c, fmt.Errorf("archive = %q: an image has no other disk, so leave the key out and run backup --follow elsewhere", c.Archive)
	}
	if c.PacketPath == (PacketPath{}) {
		c.PacketPath = XDP
	}
	c = c.withDefaults(netip.IPv4Unspecified())
	if c.Cluster != nil { // On a copy, with an address in place of the one that the machine will have.
		if err := c.withDefaults(loopback).on(loopback).Cluster.check(); err != nil {
			return c, err
		}
	}
	return c, c.checkExposure()
}

// on puts the machine's address wherever the configuration has 0.0.0.0, since XDP needs one.
func (c Config) on(own netip.Addr) Config {
	addrs := []*netip.AddrPort{&c.Listen, &c.Feed, &c.Admin}
	if c.Cluster != nil {
		addrs = append(addrs, &c.Cluster.Listen)
	}
	for _, addr := range addrs {
		if addr.Addr() == netip.IPv4Unspecified() {
			*addr = netip.AddrPortFrom(own, addr.Port())
		}
	}
	return c
}
