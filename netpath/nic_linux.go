package netpath

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/safchain/ethtool"
	"golang.org/x/sys/unix"
)

// owner returns the interface that has an address, or nil.
func owner(addr netip.Addr) *net.Interface {
	nics, _ := net.Interfaces() // Without the list there is no owner to name.
	for i := range nics {
		prefixes, _ := nics[i].Addrs() // An interface that has vanished owns nothing.
		for _, prefix := range prefixes {
			if p, ok := prefix.(*net.IPNet); ok && p.IP.Equal(addr.AsSlice()) {
				return &nics[i]
			}
		}
	}
	return nil
}

// describe names an interface with its driver.
func describe(nic *net.Interface) string {
	if driver, err := ethtool.DriverName(nic.Name); err == nil {
		return fmt.Sprintf("%s (driver %s)", nic.Name, driver)
	}
	return nic.Name
}

// receiveQueues counts an interface's queues. Attaching a program can add some, so ask afterwards.
func receiveQueues(nic *net.Interface) (int, error) {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return 0, fmt.Errorf("count the queues: %w", err)
	}
	defer tool.Close()
	channels, err := tool.GetChannels(nic.Name)
	if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return 0, fmt.Errorf("count the queues: %w", err)
	}
	return max(1, int(channels.RxCount+channels.CombinedCount)), nil
}
