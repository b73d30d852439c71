package frame

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

var sample = Header{
	From: Endpoint{[6]byte{2, 0, 0, 0, 0, 2}, [4]byte{192, 0, 2, 2}, 40000},
	To:   Endpoint{[6]byte{2, 0, 0, 0, 0, 1}, [4]byte{192, 0, 2, 1}, 7000},
}

// build starts from a dirty buffer, as a reused frame is.
func build(h Header, payload []byte) []byte {
	buffer := bytes.Repeat([]byte{0xaa}, minFrameBytes+len(payload))
	return buffer[:Build(buffer, &h, 1, payload)]
}

// plainSum is the Internet checksum's sum, word by word.
func plainSum(parts ...[]byte) uint16 {
	total := 0
	for i, b := range bytes.Join(parts, nil) {
		total += int(b) << (8 * (1 - i%2))
	}
	for total > 0xffff {
		total = total>>16 + total&0xffff
	}
	return uint16(total)
}

func pseudoHeader(frame []byte) []byte {
	return bytes.Join([][]byte{frame[fromIPAt:fromPortAt], {0, ProtocolUDP}, frame[UDPLengthAt:udpChecksumAt]}, nil)
}

func TestBuiltFramesHaveSoundChecksumsAndParse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(0, 1400).Draw(t, "size")
		payload := rapid.SliceOfN(rapid.OneOf(rapid.Byte(), rapid.Just[byte](0xff)), size, size).Draw(t, "payload")
		frame := build(sample, payload)
		if plainSum(frame[VersionAt:fromPortAt]) != 0xffff || plainSum(pseudoHeader(frame), frame[fromPortAt:]) != 0xffff {
			t.Fatalf("wrong checksum, or padding that is not zero: %x", frame)
		}
		var h Header
		if got, ok := Parse(frame, &h); !ok || h != sample || !bytes.Equal(got, payload) {
			t.Fatalf("parsed %+v, %x, %v", h, got, ok)
		}
	})
}

func TestAChecksumIsNeverSentAsZero(t *testing.T) {
	for word := range 1 << 16 {
		if frame := build(sample, []byte{byte(word >> 8), byte(word)}); be.Uint16(frame[udpChecksumAt:]) == 0 {
			t.Fatalf("%x", frame)
		}
	}
}

func TestParseDecides(t *testing.T) {
	put := func(at int, value uint16) func([]byte) {
		return func(f []byte) { be.PutUint16(f[at:], value) }
	}
	// resealed makes a change that no checksum gives away.
	resealed := func(at int, data ...byte) func([]byte) {
		return func(f []byte) {
			copy(f[at:], data)
			put(udpChecksumAt, 0)(f)
			put(ipChecksumAt, 0)(f)
			put(ipChecksumAt, ^plainSum(f[VersionAt:fromPortAt]))(f)
		}
	}
	for name, test := range map[string]struct {
		change func([]byte)
		ok     bool
	}{
		"no UDP checksum":      {put(udpChecksumAt, 0), true},
		"partial UDP checksum": {func(f []byte) { put(udpChecksumAt, plainSum(pseudoHeader(f)))(f) }, true},
		"don't fragment":       {resealed(FragmentAt, 0x40), true},
		"damaged payload":      {put(HeaderBytes, 1), false},
		"damaged IP header":    {put(idAt, 9), false},
		"VLAN tag":             {put(EtherTypeAt, 0x8100), false},
		"IP options":           {resealed(VersionAt, 0x46), false},
		"TCP":                  {resealed(ProtocolAt, 6), false},
		"first fragment":       {resealed(FragmentAt, 0x20), false},
		"last fragment":        {resealed(FragmentAt, 0, 1), false},
		"IP past the frame":    {resealed(ipLengthAt, 0, 47), false},
		"UDP past IP":          {resealed(UDPLengthAt, 0, 16), false},
		"UDP under its header": {resealed(UDPLengthAt, 0, 7), false},
		"from loopback":        {resealed(fromIPAt, 127), false},
		"from nowhere":         {resealed(fromIPAt, 0, 0, 0, 0), false},
		"from a group":         {resealed(fromIPAt, 239), false},
		"from everyone":        {resealed(fromIPAt, 255, 255, 255, 255), false},
		"from ourselves":       {resealed(fromIPAt, sample.To.IP[:]...), false},
		"from port 0":          {resealed(fromPortAt, 0, 0), false},
		"from a group's MAC":   {resealed(fromMACAt, 1), false},
		"from no MAC":          {resealed(fromMACAt, 0, 0, 0, 0, 0, 0), false},
	} {
		frame := build(sample, []byte("payload"))
		test.change(frame)
		if _, ok := Parse(frame, new(Header)); ok != test.ok {
			t.Errorf("%s: accepted is %v", name, ok)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(build(sample, nil), false)
	f.Add(build(sample, bytes.Repeat([]byte("order"), 20)), true)
	f.Fuzz(func(t *testing.T, input []byte, reseal bool) {
		frame := bytes.Clone(input)
		if reseal && len(frame) >= HeaderBytes { // Or few mutations would get past the checksums.
			be.PutUint16(frame[ipChecksumAt:], 0)
			seal(frame)
			be.PutUint16(frame[udpChecksumAt:], 0)
		}
		var h, again Header
		payload, ok := Parse(frame[:len(frame):len(frame)], &h)
		if !ok {
			return
		}
		if len(payload) != int(be.Uint16(frame[UDPLengthAt:]))-UDPHeaderBytes || plainSum(frame[VersionAt:fromPortAt]) != 0xffff {
			t.Fatalf("accepted %x with the payload %x", frame, payload)
		}
		if got, ok := Parse(build(h, payload), &again); !ok || again != h || !bytes.Equal(got, payload) {
			t.Fatalf("%x does not survive being built again", frame)
		}
	})
}
