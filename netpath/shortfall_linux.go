package netpath

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

const (
	minMTU      = MaxDatagram + 28 // With the IPv4 and UDP headers.
	standardMTU = 1500
)

// obstacle says why AF_XDP is not worth trying on an address, or returns "".
func obstacle(addr netip.Addr, nic *net.Interface) string {
	const cure = "give --listen the IPv4 address of an Ethernet interface"
	switch {
	case addr.IsUnspecified():
		return fmt.Sprintf("no AF_XDP: %s names no single interface; %s", addr, cure)
	case addr.IsLoopback():
		return fmt.Sprintf("no AF_XDP: %s is loopback; %s", addr, cure)
	case !addr.Is4():
		return fmt.Sprintf("no AF_XDP: %s is IPv6, which goes through the kernel; %s", addr, cure)
	case nic == nil:
		return fmt.Sprintf("no AF_XDP: no interface owns %s; %s", addr, cure)
	case len(nic.HardwareAddr) != 6:
		return fmt.Sprintf("no AF_XDP: %s is not Ethernet; %s", nic.Name, cure)
	case nic.MTU < minMTU:
		return fmt.Sprintf("no AF_XDP: at MTU %d a full datagram needs fragments; %s", nic.MTU, setMTU(nic))
	}
	return ""
}

func noXDP(nic *net.Interface, err error) string {
	cure := "use Linux 5.11 or later, built with CONFIG_XDP_SOCKETS"
	switch {
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		cure = "run as root, or grant CAP_BPF, CAP_NET_ADMIN, CAP_NET_RAW and CAP_IPC_LOCK"
	case errors.Is(err, unix.ENOBUFS):
		cure = "grant CAP_IPC_LOCK, or raise `ulimit -l` to 4 MiB for each queue and 2 more"
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.EEXIST):
		cure = fmt.Sprintf("stop the other program that uses XDP there (`ip link show %s` shows it)", nic.Name)
	}
	return fmt.Sprintf("no AF_XDP on %s: %v; %s", describe(nic), err, cure)
}

// refusal explains why a driver would not give a feature. Drivers differ in the error that they
// return for a large MTU, so one is always named.
func refusal(feature string, nic *net.Interface, err error) string {
	const cure = "use a NIC whose driver has it, such as ice, i40e, ixgbe or mlx5"
	if nic.MTU > standardMTU {
		return fmt.Sprintf("no %s on %s at MTU %d: %v; %s, and if that is not enough %s", feature, describe(nic), nic.MTU, err, setMTU(nic), cure)
	}
	return fmt.Sprintf("no %s on %s: %v; %s", feature, describe(nic), err, cure)
}

func setMTU(nic *net.Interface) string {
	return fmt.Sprintf("run `ip link set %s mtu %d`", nic.Name, standardMTU)
}
