// Package config is a node's configuration: its keys, their defaults, and what is refused.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/spindle/spindle/affinity"
	"github.com/spindle/spindle/internal/image"
	"github.com/spindle/spindle/internal/tuning"
)

// The ports that a node uses unless it is told otherwise.
const (
	DefaultListenPort  = 7400
	DefaultFeedPort    = 7401
	DefaultAdminPort   = 7402
	DefaultClusterPort = 7403
)

// MaxSize is the largest configuration, in bytes.
const MaxSize = 64 << 10

// Config describes a node. Every field is optional; docs/reference/configuration.md explains them.
type Config struct {
	Data            string `toml:"data"`
	RequireDirectIO bool   `toml:"require_direct_io"`
	SegmentMiB      uint8  `toml:"segment_mib"`

	SnapshotEveryMiB        *uint32  `toml:"snapshot_every_mib"`
	KeepWholeJournal        bool     `toml:"keep_whole_journal"`
	Archive                 string   `toml:"archive"`
	RetentionWaitsForBackup bool     `toml:"retention_waits_for_backup"`
	ScrubEvery              Interval `toml:"scrub_every"`

	Listen        netip.AddrPort `toml:"listen"`
	Feed          netip.AddrPort `toml:"feed"`
	Admin         netip.AddrPort `toml:"admin"`
	MoreAddresses []netip.Addr   `toml:"more_addresses"`
	PacketPath    PacketPath     `toml:"packet_path"`
	VLAN          uint16         `toml:"vlan" range:"1,4094"`

	NodeKey string `toml:"node_key"`
	Auth    Auth   `toml:"auth"`

	FeedNetworks     []netip.Prefix `toml:"feed_networks"`
	FeedRate         uint32         `toml:"feed_rate" range:"100,1000000"`
	FeedEvents       uint32         `toml:"feed_events" range:"1024,20000000"`
	FeedMulticast    Group          `toml:"feed_multicast"`
	FeedMulticastTTL uint8          `toml:"feed_multicast_ttl"`

	Follow []FollowedFeed `toml:"follow"`

	CPUs        affinity.CPUSet `toml:"cpus"`
	MaxSpinners uint16          `toml:"max_spinners"`
	Threads     []Thread        `toml:"threads"`
	NoGuard     bool            `toml:"no_guard"`

	// Tuning is used by a booted image, and by the plan and tune commands.
	Tuning tuning.Config `toml:"tuning"`

	// Cluster is nil for a lone node.
	Cluster *Cluster `toml:"cluster"`

	// Network and JournalDisk are used only by a booted image.
	Network     image.Network     `toml:"network"`
	JournalDisk image.JournalDisk `toml:"journal_disk"`

	// Watchdog is how long a stage of a booted image may hang before the machine is reset.
	Watchdog Interval `toml:"watchdog"`

	// Log gets the node's alarms. The default is slog.Default.
	Log *slog.Logger `toml:"-"`
}

// Interval is a time that the configuration writes as "90s" or "12h".
type Interval struct{ time.Duration }

// UnmarshalText accepts a time from 10 ms up.
func (i *Interval) UnmarshalText(text []byte) (err error) {
	if i.Duration, err = time.ParseDuration(string(text)); err != nil || i.Duration < 10*time.Millisecond {
		return fmt.Errorf(`cannot use %q as an interval: give at least 10ms, with its unit, such as "12h"`, text)
	}
	return nil
}

// Group is a multicast group and a port.
type Group struct{ netip.AddrPort }

// UnmarshalText refuses any other address.
func (g *Group) UnmarshalText(text []byte) (err error) {
	if g.AddrPort, err = netip.ParseAddrPort(string(text)); err != nil || !g.Addr().IsMulticast() || g.Port() == 0 {
		return fmt.Errorf(`%q is not a multicast group with a port: give one such as "239.1.2.3:7500"`, text)
	}
	return nil
}

// Auth says who may use a node. The zero value serves the holders of keys, or without keys
// loopback alone.
type Auth struct{ none bool }

// AuthNone serves anyone who can reach the node.
var AuthNone = Auth{none: true}

// UnmarshalText accepts "none".
func (a *Auth) UnmarshalText(text []byte) error {
	if string(text) != "none" {
		return fmt.Errorf(`unknown auth %q: use "none", or leave it out and set keys`, text)
	}
	*a = AuthNone
	return nil
}

// PacketPath says how datagrams travel. The zero value is XDP in the image, and elsewhere UDP.
type PacketPath struct{ name string }

// The packet paths.
var (
	UDP = PacketPath{"udp"}
	XDP = PacketPath{"xdp"}
)

// UnmarshalText accepts "udp" or "xdp".
func (p *PacketPath) UnmarshalText(text []byte) error {
	if *p = (PacketPath{string(text)}); *p != UDP && *p != XDP {
		return fmt.Errorf(`unknown packet path %q: use "udp" or "xdp"`, text)
	}
	return nil
}

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// WithDefaults fills in what was left out, with the ports on loopback.
func (c Config) WithDefaults() Config { return c.defaultsOn(loopback) }

func (c Config) defaultsOn(own netip.Addr) Config {
	c.Data, c.Log = cmp.Or(c.Data, "spindle-data"), cmp.Or(c.Log, slog.Default())
	c.SnapshotEveryMiB, c.ScrubEvery.Duration = cmp.Or(c.SnapshotEveryMiB, new(uint32(256))), cmp.Or(c.ScrubEvery.Duration, time.Hour)
	if !c.Listen.IsValid() {
		c.Listen = netip.AddrPortFrom(own, DefaultListenPort)
	}
	if !c.Feed.IsValid() {
		c.Feed = netip.AddrPortFrom(c.Listen.Addr(), DefaultFeedPort)
	}
	if !c.Admin.IsValid() {
		c.Admin = netip.AddrPortFrom(own, DefaultAdminPort)
	}
	if c.Cluster != nil {
		if c.Cluster = new(*c.Cluster); !c.Cluster.Listen.IsValid() {
			c.Cluster.Listen = netip.AddrPortFrom(c.Listen.Addr(), DefaultClusterPort)
		}
	}
	if c.IsWitness() { // It never gets an input.
		c.SegmentMiB, c.FeedEvents = cmp.Or(c.SegmentMiB, 1), cmp.Or(c.FeedEvents, 1<<10)
	}
	return c
}

// FollowedFeed says where to find a feed that the service follows.
type FollowedFeed struct {
	// Name is the one that the service gave to service.Follow.
	Name string `toml:"name"`
	// Service is the other service's own name, if that is not Name.
	Service string `toml:"service"`
	// Feed has the feed port of each node that may be the other service's primary.
	Feed      []netip.AddrPort `toml:"feed"`
	Multicast Group            `toml:"multicast"`
	Interface string           `toml:"interface"`
}

// CheckExposure refuses to open a port to the network without keys, unless the configuration says so.
func (c Config) CheckExposure() error {
	switch {
	case c.NodeKey != "" && c.Auth == AuthNone:
		return errors.New(`this node is given a key, and also auth = "none": leave out one of the two`)
	case c.NodeKey != "" || c.Auth == AuthNone:
		return nil
	}
	addrs := append([]netip.Addr{c.Listen.Addr(), c.Feed.Addr(), c.Admin.Addr()}, c.MoreAddresses...)
	if c.Cluster != nil {
		addrs = append(addrs, c.Cluster.Listen.Addr())
	}
	for _, addr := range addrs {
		if !addr.Unmap().IsLoopback() {
			return fmt.Errorf("%v is not on loopback, and this node has no keys, so anyone who can reach it could use it: "+
				"make them with `keys init` and `keys add node NAME`, and put node_key = \"FILE\" in the configuration, "+
				`or auth = "none" if that network is trusted`, addr)
		}
	}
	return nil
}
