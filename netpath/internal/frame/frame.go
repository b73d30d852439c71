// Package frame reads and writes Ethernet frames that hold one unfragmented IPv4 UDP datagram,
// without VLAN tags or IP options.
package frame

import "encoding/binary"

// Offsets in a frame. Numbers are big-endian.
//
//	Ethernet   0 to (6)     6 from (6)    12 type
//	IPv4      14 version, header length   15 service   16 length     18 id     20 flags, offset
//	          22 TTL       23 protocol    24 checksum  26 from (4)   30 to (4)
//	UDP       34 from      36 to          38 length    40 checksum   42 payload
const (
	toMACAt       = 0
	fromMACAt     = 6
	EtherTypeAt   = 12
	VersionAt     = 14
	ipLengthAt    = 16
	idAt          = 18
	FragmentAt    = 20
	ttlAt         = 22
	ProtocolAt    = 23
	ipChecksumAt  = 24
	fromIPAt      = 26
	ToIPAt        = 30
	fromPortAt    = 34
	ToPortAt      = 36
	UDPLengthAt   = 38
	udpChecksumAt = 40
	HeaderBytes   = 42
)

// What those fields hold.
const (
	EtherTypeIPv4  = 0x0800
	PlainIPv4      = 0x45   // Version 4, and five words of header.
	FragmentMask   = 0x3fff // More fragments, and the offset.
	ProtocolUDP    = 17
	UDPHeaderBytes = 8

	ipHeaderBytes = 20
	minFrameBytes = 60
	ttl           = 64
)

var be = binary.BigEndian

// Endpoint is one end of a datagram.
type Endpoint struct {
	MAC  [6]byte
	IP   [4]byte
	Port uint16
}

// Header is both ends of a datagram.
type Header struct{ From, To Endpoint }

// Parse fills h and returns the payload, which is part of frame. It refuses what the kernel would:
// lengths that disagree, a wrong checksum, and a sender that cannot be on a wire.
//
// A UDP checksum may also be absent, or cover only the pseudo-header. The latter is what a sender
// leaves for its NIC to finish, and over veth and virtio no NIC does.
func Parse(frame []byte, h *Header) (payload []byte, ok bool) {
	if len(frame) < HeaderBytes || !isPlainUDP(frame) {
		return nil, false
	}
	ipEnd := VersionAt + int(be.Uint16(frame[ipLengthAt:]))
	end := fromPortAt + int(be.Uint16(frame[UDPLengthAt:]))
	if end < HeaderBytes || end > ipEnd || ipEnd > len(frame) || !checksumsHold(frame[:end]) {
		return nil, false
	}
	h.From = Endpoint{[6]byte(frame[fromMACAt:]), [4]byte(frame[fromIPAt:]), be.Uint16(frame[fromPortAt:])}
	h.To = Endpoint{[6]byte(frame[toMACAt:]), [4]byte(frame[ToIPAt:]), be.Uint16(frame[ToPortAt:])}
	if !h.canBeAnswered() {
		return nil, false
	}
	return frame[HeaderBytes:end:end], true
}

func isPlainUDP(frame []byte) bool {
	return be.Uint16(frame[EtherTypeAt:]) == EtherTypeIPv4 && frame[VersionAt] == PlainIPv4 &&
		be.Uint16(frame[FragmentAt:])&FragmentMask == 0 && frame[ProtocolAt] == ProtocolUDP
}

func checksumsHold(frame []byte) bool {
	if fold(sum(0, frame[VersionAt:fromPortAt])) != 0xffff {
		return false
	}
	claimed, pseudo := be.Uint16(frame[udpChecksumAt:]), pseudoHeaderSum(frame)
	return claimed == 0 || claimed == fold(pseudo) || fold(sum(pseudo, frame[fromPortAt:])) == 0xffff
}

// canBeAnswered keeps a forged sender from borrowing the trust that loopback has, and from
// turning an answer into a broadcast.
func (h *Header) canBeAnswered() bool {
	from := &h.From
	unicastMAC := from.MAC[0]&1 == 0 && from.MAC != [6]byte{}
	unicastIP := from.IP[0] != 0 && from.IP[0] != 127 && from.IP[0]&0xf0 != 224 && from.IP != [4]byte{255, 255, 255, 255}
	return unicastMAC && unicastIP && from.IP != h.To.IP && from.Port != 0
}

// Build writes a frame with both checksums into buffer, which must have room, and returns its
// length. Routers may fragment it, so id should differ from one frame to the next.
func Build(buffer []byte, h *Header, id uint16, payload []byte) int {
	frame := buffer[:HeaderBytes+len(payload)]
	header := (*[HeaderBytes]byte)(frame)
	*header = [HeaderBytes]byte{VersionAt: PlainIPv4, ttlAt: ttl, ProtocolAt: ProtocolUDP}
	copy(header[toMACAt:], h.To.MAC[:])
	copy(header[fromMACAt:], h.From.MAC[:])
	be.PutUint16(header[EtherTypeAt:], EtherTypeIPv4)
	be.PutUint16(header[ipLengthAt:], uint16(ipHeaderBytes+UDPHeaderBytes+len(payload)))
	be.PutUint16(header[idAt:], id)
	copy(header[fromIPAt:], h.From.IP[:])
	copy(header[ToIPAt:], h.To.IP[:])
	be.PutUint16(header[fromPortAt:], h.From.Port)
	be.PutUint16(header[ToPortAt:], h.To.Port)
	be.PutUint16(header[UDPLengthAt:], uint16(UDPHeaderBytes+len(payload)))
	copy(frame[HeaderBytes:], payload)
	seal(frame)
	if len(frame) < minFrameBytes {
		clear(buffer[len(frame):minFrameBytes])
		return minFrameBytes
	}
	return len(frame)
}

func seal(frame []byte) {
	be.PutUint16(frame[ipChecksumAt:], ^fold(sum(0, frame[VersionAt:fromPortAt])))
	checksum := ^fold(sum(pseudoHeaderSum(frame), frame[fromPortAt:]))
	if checksum == 0 {
		checksum = 0xffff // Zero would mean that there is none.
	}
	be.PutUint16(frame[udpChecksumAt:], checksum)
}
