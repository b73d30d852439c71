package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spindle/spindle/internal/layout"
	"github.com/spindle/spindle/netpath/wire"
)

// Call sends one request and waits for its reply. Nothing else may be in flight. The error is a
// *RejectedError if the service refused; after any other the session has ended.
func Call[Rep, Req Message](ctx context.Context, s *Session, request Req) (reply Rep, err error) {
	if s.err == nil && s.InFlight() > 0 {
		return reply, errors.New("other requests are in flight: Poll for their replies before a Call")
	}
	if _, err := Send(s, request); err != nil {
		return reply, err
	}
	decode := func(r *Reply) {
		if err = r.Err(); err == nil {
			reply, err = Decode[Rep](r.Payload)
		}
	}
	for s.InFlight() > 0 {
		if _, err := s.Poll(ctx, time.Hour, decode); err != nil {
			return reply, s.fail(err)
		}
	}
	return reply, err
}

// Send queues a request and returns its number; the first is 1. The next Poll transmits it,
// together with whatever else has been queued.
func Send[M Message](s *Session, request M) (number uint64, err error) {
	l, err := layoutOf[M]()
	switch {
	case err != nil:
		return 0, err
	case s.err != nil:
		return 0, s.err
	case s.InFlight() == s.size:
		return 0, ErrWindowFull
	}
	slot := s.slot(s.next)
	r := wire.Request{Type: request.TypeID(), Layout: wire.LayoutVersion, Payload: layout.Bytes(&request)}
	l.ZeroPadding(r.Payload)
	slot.bytes, slot.answered = r.Append(slot.bytes[:0]), false
	s.next++
	return s.next - 1, nil
}

// Poll transmits what is queued, resends what is overdue, and passes replies to handle in the
// order of their requests. It returns how many, as soon as there are any or wait has passed.
// A Reply is valid only during the call to handle, which may call Send.
//
// If ctx ends, the session stays usable. Any other error wraps ErrOutcomeUnknown.
func (s *Session) Poll(ctx context.Context, wait time.Duration, handle func(*Reply)) (int, error) {
	now := time.Now()
	deadline := now.Add(wait)
	for s.err == nil {
		s.transmitQueued(now)
		until := deadline
		if s.InFlight() > 0 && s.resendAt.Before(until) {
			until = s.resendAt
		}
		if err := s.socket.wait(ctx, until.Sub(now)); err != nil {
			return 0, err
		}
		now = time.Now()
		if n := s.receive(now, handle); n > 0 {
			return n, nil
		}
		s.resendOverdue(now)
		if !now.Before(deadline) {
			break
		}
	}
	return 0, s.err
}

func (s *Session) fail(cause error) error {
	if s.err == nil {
		s.err = fmt.Errorf("%w; %w", cause, ErrOutcomeUnknown)
	}
	return s.err
}

func (s *Session) transmitQueued(now time.Time) {
	if s.unsent == s.next {
		return
	}
	if s.unsent == s.oldest {
		s.progressed(now)
	}
	if s.probe == 0 {
		s.probe, s.probeAt = s.unsent, now
	}
	s.transmit(s.unsent, s.next)
	s.unsent = s.next
}

// transmit sends the unanswered requests in a range, each run of them in as few datagrams as
// will hold it.
func (s *Session) transmit(from, to uint64) {
	h := s.header
	h.Kind = wire.Requests
	for h.Number = from; h.Number < to; {
		if s.slot(h.Number).answered {
			h.Number++
			continue
		}
		datagram := h.Append(s.outbox[:0])
		for ; h.Number < to; h.Number++ {
			slot := s.slot(h.Number)
			if slot.answered || len(datagram)+len(slot.bytes) > cap(datagram) {
				break
			}
			datagram = append(datagram, slot.bytes...)
		}
		s.socket.write(datagram)
	}
}

func (s *Session) resendOverdue(now time.Time) {
	switch {
	case s.oldest == s.unsent || now.Before(s.resendAt):
	case now.Sub(s.progressAt) > s.options.Timeout:
		_ = s.fail(s.stalled())
	default:
		s.loseHope(now)
		s.probe, s.missing, s.recalledTo = 0, 0, 0 // An answer could now be to either copy.
		// One request is enough: the node answers Missing, or its reply shows which others were lost.
		newest := s.unsent - 1
		for s.slot(newest).answered {
			newest--
		}
		s.transmit(newest, newest+1)
	}
}

// readBurst bounds the datagrams that one Poll reads, so that it gets back to transmitting.
const readBurst = 64

func (s *Session) receive(now time.Time, handle func(*Reply)) (delivered int) {
	for range readBurst {
		datagram := s.socket.read()
		if datagram == nil {
			break
		}
		h, body, err := wire.ParseHeader(datagram)
		if err != nil || h.Session != s.header.Session || h.Lineage != s.header.Lineage {
			continue
		}
		s.heardAt = now
		s.react(&h, body)
		if delivered += s.deliver(handle); s.oldest == s.unsent {
			break
		}
	}
	if s.probe != 0 && s.probe < s.oldest {
		s.roundTrip += (min(now.Sub(s.probeAt), mostPatience) - s.roundTrip) / 8
		s.probe = 0
	}
	if delivered > 0 {
		s.progressed(now)
	}
	return delivered
}

func (s *Session) react(h *wire.Header, body []byte) {
	switch h.Kind {
	case wire.Replies:
		if wire.CountReplies(body) == 0 {
			return
		}
		s.store(h.Number, body)
		if from := max(s.oldest, s.recalledTo); from < h.Number && h.Number < s.unsent {
			s.transmit(from, h.Number) // Replies leave in order, so those before these were lost.
			s.recalledTo = h.Number
		}
	case wire.Missing:
		if h.Number != s.missing && h.Number >= s.oldest && h.Number < s.unsent {
			s.transmit(h.Number, s.unsent) // The node dropped all that came after the gap.
			s.missing = h.Number
		}
	case wire.Expired:
		_ = s.fail(fmt.Errorf("the node at %v no longer knows this session: it was evicted, or the node's data was replaced", s.socket.addr))
	default:
		s.noteRefusal(h.Kind)
	}
}

func (s *Session) deliver(handle func(*Reply)) (count int) {
	for ; s.oldest < s.unsent && s.slot(s.oldest).answered; count++ {
		// The slot may be reused by a Send from handle, so the reply moves out of it first.
		reply := wire.Reply(append(s.outbox[:0], s.slot(s.oldest).bytes...))
		first, events := reply.Events()
		s.reply = Reply{s.oldest, first, int(events), Payload{reply.Type(), reply.Payload()}}
		s.oldest++
		handle(&s.reply)
	}
	return count
}
