package appliance

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/spindle/spindle/appliance/internal/pipeline"
)

func (n *Node) feedOptions() (o pipeline.FeedOptions, err error) {
	o.Networks, err = n.feedNetworks()
	return o, err
}

// feedNetworks are the configured ones, or else those that the feed's address is attached to.
func (n *Node) feedNetworks() ([]netip.Prefix, error) {
	feed := n.config.Feed.Addr()
	if n.config.FeedNetworks != nil || feed.IsLoopback() {
		return n.config.FeedNetworks, nil
	}
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("find the feed's network: %w: set feed_networks in the configuration", err)
	}
	var attached []netip.Prefix
	for _, addr := range addrs {
		if p, err := netip.ParsePrefix(addr.String()); err == nil && (feed.IsUnspecified() || p.Addr() == feed) {
			attached = append(attached, p.Masked())
		}
	}
	return attached, nil
}
