package appliance

import (
	"fmt"
	"net/netip"
)

// checkExposure refuses to open a port to the network unless the configuration says so.
func (c Config) checkExposure() error {
	for _, addr := range []netip.AddrPort{c.Listen, c.Feed, c.Admin} {
		if c.Auth != AuthNone && !addr.Addr().Unmap().IsLoopback() {
			return fmt.Errorf(`%v is not on loopback, and this node has no keys, so anyone who can reach it could use it: `+
				`if that network is trusted, put auth = "none" in the configuration`, addr)
		}
	}
	return nil
}
