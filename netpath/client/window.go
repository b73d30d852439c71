package client

import (
	"time"

	"github.com/spindle/spindle/netpath/wire"
)

// slotSize is the room that each slot starts with, in bytes. It grows with its largest message.
const slotSize = 64

// window holds the requests from the oldest whose reply has not been delivered.
//
//	oldest ≤ unsent ≤ next ≤ oldest + size
type window struct {
	slots                []slot
	size                 int
	oldest, unsent, next uint64
	recalledTo           uint64 // Lost replies below it have been asked for again.
	missing              uint64 // The last request that the node reported missing.
	probe                uint64 // The request whose round trip is being timed, or 0.
	probeAt              time.Time
}

// slot holds an encoded request until it is answered, and then the encoded reply.
type slot struct {
	bytes    []byte
	answered bool
}

func (w *window) init(size int) {
	count := 1
	for count < size {
		count *= 2
	}
	*w = window{slots: make([]slot, count), size: size, oldest: 1, unsent: 1, next: 1}
	arena := make([]byte, count*slotSize)
	for i := range w.slots {
		w.slots[i].bytes = arena[i*slotSize:][:0:slotSize]
	}
}

func (w *window) slot(number uint64) *slot { return &w.slots[number&uint64(len(w.slots)-1)] }

// InFlight returns how many requests await delivery of their replies.
func (w *window) InFlight() int { return int(w.next - w.oldest) }

// store keeps the replies of a datagram that belong to unanswered requests.
func (w *window) store(number uint64, replies []byte) {
	for ; len(replies) > 0; number++ {
		var reply wire.Reply
		reply, replies = wire.NextReply(replies)
		if s := w.slot(number); number >= w.oldest && number < w.unsent && !s.answered {
			s.bytes, s.answered = append(s.bytes[:0], reply...), true
		}
	}
}
