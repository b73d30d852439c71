package netpath

import (
	"fmt"
	"net/netip"
)

func checkGroup(options Options) error {
	group, feed := options.Multicast.Addr().Unmap(), options.Feed.Addr().Unmap()
	switch {
	case !group.IsValid():
		return nil
	case !group.IsMulticast():
		return fmt.Errorf("feed_multicast %s is not a multicast group; give one such as 239.1.1.1:7403 or [ff15::1]:7403", options.Multicast)
	case options.Multicast.Port() == 0:
		return fmt.Errorf("feed_multicast %s has port 0; give the port that the members listen on", options.Multicast)
	case group.Is4() != feed.Is4() && feed != netip.IPv6Unspecified():
		return fmt.Errorf("feed_multicast %s cannot be reached from --feed %s; make both IPv4 or both IPv6", options.Multicast, options.Feed)
	case feed == netip.IPv6Loopback():
		return fmt.Errorf("feed_multicast %s: loopback carries no IPv6 multicast; use an IPv4 group, and --feed on 127.0.0.1", options.Multicast)
	}
	return nil
}
