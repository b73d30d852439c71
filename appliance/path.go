package appliance

import "github.com/spindle/spindle/netpath"

func (n *Node) openPath() (err error) {
	options := netpath.Options{
		Requests: n.config.Listen, Feed: n.config.Feed, XDP: n.config.PacketPath == XDP,
		Multicast: n.config.FeedMulticast, MulticastTTL: n.config.FeedMulticastTTL,
	}
	if n.path, n.report, err = netpath.Open(options); err == nil {
		n.undo = append(n.undo, n.path.Close)
	}
	return err
}
