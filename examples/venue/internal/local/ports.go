package local

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
)

// A block is the first of blockSize ports on loopback, for one process.
//
// A port must stay free while its process is dead. So blocks lie outside the range from which the
// kernel gives out ports by itself, and each venue marks its own with an abstract Unix socket, which
// other venues see, and which ends with its process.
type block uint16

const (
	blockSize  = 4
	lowestPort = 10_000
)

func (b block) port(i int) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(int(b)+i))
}

func (b block) mark() (io.Closer, error) {
	return net.ListenPacket("unixgram", fmt.Sprintf("@spindle-venue-ports-%d", b))
}

func (b block) unused() bool {
	for i := range blockSize {
		tcp, err := net.Listen("tcp", b.port(i).String())
		if err != nil || tcp.Close() != nil {
			return false
		}
		udp, err := net.ListenPacket("udp", b.port(i).String())
		if err != nil || udp.Close() != nil {
			return false
		}
	}
	return true
}

// freeBlock finds one, and keeps it until Stop.
func (v *Venue) freeBlock() (block, error) {
	low, high := 32768, 60999
	if text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range"); err == nil {
		_, _ = fmt.Sscan(string(text), &low, &high) // Else Linux's defaults stand.
	}
	const tries = 2000
	for try := range tries {
		first := (lowestPort + rand.IntN(1<<16-lowestPort)) / blockSize * blockSize
		// Where the kernel's range leaves no room, a port inside it has to do.
		if first+blockSize > low && first <= high && try < tries/2 {
			continue
		}
		mark, err := block(first).mark()
		if err != nil {
			continue
		}
		if v.held = append(v.held, mark); block(first).unused() {
			return block(first), nil
		}
	}
	return 0, errors.New("no port on 127.0.0.1 is free: check that loopback is up")
}

// keepBlock takes one of an earlier run again.
func (v *Venue) keepBlock(b block) error {
	mark, err := b.mark()
	if err != nil {
		return fmt.Errorf("another local venue has this one's port %d (%w): stop it first", b, err)
	}
	v.held = append(v.held, mark)
	return nil
}
