package mold

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/spindle/spindle/netpath"
)

func peer(addr string, port uint16) *netpath.Peer {
	return &netpath.Peer{IP: netip.MustParseAddr(addr).As16(), Port: port}
}

var session = Session([]byte("SESSION001"))

type feed struct {
	*Publisher
	sent [][]byte
}

func newFeed(size int) *feed {
	f := new(feed)
	f.Publisher = NewPublisher(NewHistory(size, 1), session, []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")},
		func(_ *netpath.Peer, packet []byte) { f.sent = append(f.sent, bytes.Clone(packet)) })
	return f
}

func (f *feed) ask(from *netpath.Peer, seq uint64, count uint16, at time.Duration) [][]byte {
	f.sent = nil
	f.Answer(from, (&Header{session, seq, count}).Append(nil), int64(at))
	return f.sent
}

func (f *feed) publish(at time.Duration, messages ...string) [][]byte {
	f.sent = nil
	for _, m := range messages {
		f.history.Add([]byte(m))
	}
	f.Publish(int64(at))
	return f.sent
}

func TestSubscriptionsHeartbeatsAndLeases(t *testing.T) {
	f := newFeed(1 << 12)
	f.publish(0, "early")
	expect := func(got [][]byte, want ...string) {
		t.Helper()
		if !slices.EqualFunc(got, want, func(g []byte, w string) bool { return string(g) == "SESSION001\x00\x00\x00\x00\x00\x00\x00"+w }) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	expect(f.ask(peer("192.0.2.7", 1), 0, 0, 0), "\x02\x00\x00")
	expect(f.ask(peer("198.51.100.1", 1), 0, 0, 0))
	expect(f.publish(1, "a", "bc"), "\x02\x00\x02\x00\x01a\x00\x02bc")
	expect(f.publish(time.Second / 2))
	expect(f.publish(2*time.Second), "\x04\x00\x00")
	expect(f.ask(peer("::1", 1), 1, 2, 2*time.Second), "\x01\x00\x02\x00\x05early\x00\x01a")
	expect(f.publish(Lease+1, "late"))
}

func TestLimits(t *testing.T) {
	f, answered := newFeed(1<<12), 0
	for i := range 4 * MaxAnswers { // For one second.
		answered += len(f.ask(peer("127.0.0.1", uint16(i)), 0, 0, time.Duration(i)*time.Second/(4*MaxAnswers)))
	}
	if answered < MaxAnswers || answered > MaxAnswers+answerBurst {
		t.Errorf("%d requests were answered in a second", answered)
	}
	if n := len(f.publish(time.Second, "x")); n != MaxSubscribers {
		t.Errorf("%d subscribers were served", n)
	}
}

func TestRetransmitsWhatWasAddedOrNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := newFeed(1 << 12)
		f.history.end = -rapid.Uint32Range(1, 5000).Draw(t, "before the wrap")
		added := [][]byte{nil}
		largest := rapid.SampledFrom([]int{4, 100, 1028}).Draw(t, "largest")
		for i, size := range rapid.SliceOfN(rapid.IntRange(0, largest), 1, 300).Draw(t, "sizes") {
			added = append(added, bytes.Repeat([]byte{byte(i)}, size))
			f.history.Add(added[i+1])
		}
		from := rapid.Uint64Range(0, uint64(len(added))).Draw(t, "from")
		count := rapid.Uint16Min(1).Draw(t, "count")
		packet := f.ask(peer("127.0.0.1", 1), from, count, 0)[0]
		h, messages, ok := ParsePacket(packet)
		recent := from > 0 && from < uint64(len(added)) && from+3 >= uint64(len(added))
		if !ok || len(packet) > netpath.MaxDatagram || h.Count > count || h.Count > 0 && h.Sequence != from || recent && h.Count == 0 {
			t.Fatalf("answer %+v of %d bytes", h, len(packet))
		}
		for seq := from; len(messages) > 0; seq++ {
			var message []byte
			if message, messages = NextMessage(messages); !bytes.Equal(message, added[seq]) {
				t.Fatalf("message %d is %x", seq, message)
			}
		}
	})
}

func FuzzParsePacket(f *testing.F) {
	f.Add(append((&Header{session, 1, 2}).Append(nil), 0, 1, 'a', 0, 0))
	f.Add((&Header{session, 1, endOfSession}).Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		ParseRequest(b)
		h, messages, ok := ParsePacket(b)
		if !ok {
			return
		}
		for range h.Count {
			_, messages = NextMessage(messages)
		}
		if len(messages) > 0 {
			t.Errorf("%d bytes follow the last message", len(messages))
		}
	})
}
