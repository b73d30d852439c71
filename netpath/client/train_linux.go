package client

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// canSegment reports whether the kernel can cut one write into datagrams. An older one would send it whole.
func canSegment(fd int) bool { return unix.SetsockoptInt(fd, unix.SOL_UDP, unix.UDP_SEGMENT, 0) == nil }

// segmenter is the memory of one such write.
type segmenter struct {
	header unix.Cmsghdr
	size   uint16
}

func (s *segmenter) write(fd int, datagrams []byte, size int) error {
	s.header.Level, s.header.Type, s.size = unix.SOL_UDP, unix.UDP_SEGMENT, uint16(size)
	s.header.SetLen(unix.CmsgLen(int(unsafe.Sizeof(s.size))))
	return unix.Sendmsg(fd, datagrams, unsafe.Slice((*byte)(unsafe.Pointer(s)), unsafe.Sizeof(*s)), nil, 0)
}
