package mold

import (
	"fmt"
	"iter"
	"math"
)

// bytesPerMessage sets how many messages a History indexes for its size.
const bytesPerMessage = 32

// History numbers messages and keeps the newest, already framed for a packet.
type History struct {
	bytes  []byte
	starts []uint32 // Where each message starts, by sequence. Positions wrap at 2^32.
	oldest uint64
	next   uint64
	end    uint32
}

// NewHistory keeps up to size bytes of messages, and no more than one message for each 32 bytes.
// size must be a power of two from 4 KiB to 1 GiB. first is the sequence of the first message.
func NewHistory(size int, first uint64) *History {
	if size < 1<<12 || size > 1<<30 || size&(size-1) != 0 {
		panic(fmt.Sprintf("mold: history of %d bytes", size))
	}
	h := &History{bytes: make([]byte, size), starts: make([]uint32, size/bytesPerMessage), oldest: first, next: first}
	clear(h.bytes) // Takes the page faults now.
	clear(h.starts)
	return h
}

// Restart forgets every message, and numbers the next one first.
func (h *History) Restart(first uint64) { h.oldest, h.next = first, first }

// All yields the kept messages in order. Each is valid until the next.
func (h *History) All() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		buffer := make([]byte, HeaderSize+2+math.MaxUint16)
		for seq := h.oldest; seq < h.next; seq++ {
			if packet, _ := h.packet(buffer, Session{}, seq, 1); !yield(packet[HeaderSize+2:]) {
				return
			}
		}
	}
}

// Next returns the sequence that the next message will get.
func (h *History) Next() uint64 { return h.next }

// Oldest returns the sequence of the oldest message that is kept.
func (h *History) Oldest() uint64 { return h.oldest }

// start returns the position of a kept message, or of the next one.
func (h *History) start(seq uint64) uint32 {
	if seq == h.next {
		return h.end
	}
	return h.starts[seq&uint64(len(h.starts)-1)]
}

// Add copies in a message, which must fit a packet, and forgets old ones to make room.
func (h *History) Add(message []byte) {
	end := h.end + 2 + uint32(len(message))
	for h.next-h.oldest == uint64(len(h.starts)) || end-h.start(h.oldest) > uint32(len(h.bytes)) {
		h.oldest++
	}
	h.starts[h.next&uint64(len(h.starts)-1)] = h.end
	h.next++
	h.write([]byte{byte(len(message) >> 8), byte(len(message))})
	h.write(message)
}

func (h *History) write(b []byte) {
	n := copy(h.bytes[h.end&uint32(len(h.bytes)-1):], b)
	if n < len(b) {
		copy(h.bytes, b[n:])
	}
	h.end += uint32(len(b))
}

// packet builds, in the capacity of buffer, a packet of up to limit messages from a kept one.
func (h *History) packet(buffer []byte, session Session, from uint64, limit int) (packet []byte, count int) {
	start, room := h.start(from), uint32(cap(buffer)-HeaderSize)
	to := from
	for to < h.next && to-from < uint64(limit) && h.start(to+1)-start <= room {
		to++
	}
	header := Header{session, from, uint16(to - from)}
	packet = header.Append(buffer[:0])[:HeaderSize+h.start(to)-start]
	n := copy(packet[HeaderSize:], h.bytes[start&uint32(len(h.bytes)-1):])
	copy(packet[HeaderSize+n:], h.bytes)
	return packet, int(to - from)
}
