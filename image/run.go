package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/spindle/spindle/image/internal/relay"
)

const (
	defaultCPUs      = 4
	defaultMemoryMiB = 2048
	maxCPUs          = 255 // More need an emulated IOMMU.
	minMemoryMiB     = 256
)

// Forward leads a port of the host to a port of the guest.
type Forward struct {
	// Protocol is "udp" or "tcp". A UDP datagram must fit a 1500-byte packet.
	Protocol string
	// Host is an IPv4 address of the host, and a port other than 0.
	Host netip.AddrPort
	// GuestPort is a port on the guest's address, 10.0.2.15.
	GuestPort uint16
}

// RunOptions describe a guest. Only Image is required.
type RunOptions struct {
	// Image is a file from [Build]. The guest writes to it, so its data outlives the run.
	Image string
	// Forwards are the guest's only connection to the outside.
	Forwards []Forward
	// CPUs is the number of cores, each with one thread. Zero means 4.
	CPUs int
	// MemoryMiB is the guest's memory. Zero means 2048.
	MemoryMiB int
	// Console receives the serial console, from one goroutine. Nil discards it.
	Console io.Writer
}

// Run boots an image in QEMU under UEFI, with KVM where that works and else by emulation. The
// guest has an NVMe disk and a single-queue virtio NIC, on which DHCP gives it 10.0.2.15/24.
// Clients on the host's loopback appear to come from 10.0.2.2.
//
// Run returns nil when the guest powers off, and when ctx ends, which to the guest is a pulled
// plug. A guest that resets, as after a crash, is an error. QEMU never outlives the calling process.
func Run(ctx context.Context, options RunOptions) error {
	options.CPUs = cmp.Or(options.CPUs, defaultCPUs)
	options.MemoryMiB = cmp.Or(options.MemoryMiB, defaultMemoryMiB)
	if err := options.check(); err != nil {
		return err
	}
	image, err := checkImage(options.Image)
	if err != nil {
		return err
	}
	var udp relay.Relay
	defer udp.Close()
	if err := claimPorts(options.Forwards, &udp); err != nil {
		return err
	}
	host, err := findQEMU()
	if err != nil {
		return err
	}
	args := slices.Concat(
		host.machineArgs(host.kvmWorks(ctx), options.CPUs, options.MemoryMiB),
		diskArgs(image),
		networkArgs(options.Forwards),
	)
	return host.supervise(ctx, args, options.Console, &udp)
}

func (o RunOptions) check() error {
	if o.CPUs < 1 || o.CPUs > maxCPUs {
		return fmt.Errorf("a guest cannot have %d CPUs: give it 1 to %d", o.CPUs, maxCPUs)
	}
	if o.MemoryMiB < minMemoryMiB {
		return fmt.Errorf("a guest cannot boot with %d MiB of memory: give it at least %d", o.MemoryMiB, minMemoryMiB)
	}
	for _, f := range o.Forwards {
		if f.Protocol != "udp" && f.Protocol != "tcp" {
			return fmt.Errorf("cannot forward the protocol %q: use udp or tcp", f.Protocol)
		}
		if !f.Host.Addr().Is4() || f.Host.Port() == 0 || f.GuestPort == 0 {
			return fmt.Errorf("cannot forward %v to port %d: give an IPv4 address, and ports other than 0", f.Host, f.GuestPort)
		}
	}
	return nil
}

// checkImage returns the image's absolute path. Given another file, the firmware would wait in
// its shell for good.
func checkImage(path string) (string, error) {
	const signature, signatureAt = "EFI PART", 512
	const cure = "make one with `spindle image build`"
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", fmt.Errorf("%s is no image file: %s", path, cure)
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return "", fmt.Errorf("open the image (%s): %w", cure, err)
	}
	defer file.Close()
	found := make([]byte, len(signature))
	if _, err := file.ReadAt(found, signatureAt); err != nil || string(found) != signature {
		return "", fmt.Errorf("%s is no disk image: %s", path, cure)
	}
	return filepath.Abs(path)
}

// claimPorts gives the UDP ports to the relay, and checks that QEMU can have the TCP ones.
func claimPorts(forwards []Forward, udp *relay.Relay) (err error) {
	var trials []net.Listener
	defer func() {
		for _, trial := range trials {
			err = errors.Join(err, trial.Close())
		}
	}()
	for _, f := range forwards {
		if f.Protocol == "udp" {
			err = udp.Listen(f.Host, f.GuestPort)
		} else if trial, listenErr := net.Listen("tcp4", f.Host.String()); listenErr == nil {
			trials = append(trials, trial)
		} else {
			err = listenErr
		}
		if err != nil {
			return fmt.Errorf("cannot forward %s port %v (stop what uses it, or choose another): %w", f.Protocol, f.Host, err)
		}
	}
	return nil
}
