package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/spindle/spindle/netpath"
	"github.com/spindle/spindle/netpath/mold"
	"github.com/spindle/spindle/netpath/wire"
)

const (
	// heldEvents is how far past a gap a subscriber keeps the events that arrive.
	heldEvents = 1 << 14
	// heldSize is the room that each starts with, in bytes. It grows with its largest event.
	heldSize = 96
	// requestBurst is how many retransmit requests it has outstanding.
	requestBurst = 32
	renewEvery   = mold.Lease / 5
)

// ErrTooOld ends a subscription that starts, or has fallen, too far behind.
var ErrTooOld = errors.New("it is older than the events that the node retains")

// FeedOptions describe a subscription. [Session.Feed] fills them in.
type FeedOptions struct {
	// Addr is the node's feed port.
	Addr netip.AddrPort
	// Lineage is the history that From counts in, or 0 for whichever the node has.
	Lineage uint64
	// From is the number of the first event to read. The default is 1, the first of all.
	From uint64
	// Timeout is how long to bear a silent node, or a gap that stays. The default is 30 seconds.
	Timeout time.Duration
}

// Event is one message of the feed.
type Event struct {
	Number uint64
	Payload
}

// Subscriber reads a feed, each event once and in order, and asks again for what was lost. It is
// for one goroutine at a time.
type Subscriber struct {
	socket  *socket
	timeout time.Duration
	session mold.Session

	next, known uint64 // The next event to return, and the first that is not known to exist.
	held        []heldEvent
	perPacket   uint64 // About how many events a retransmission holds.
	askedTo     uint64 // Requests are outstanding for the gaps below it.

	renewAt, retryAt time.Time
	patience         time.Duration
	outbox           [mold.HeaderSize]byte
}

type heldEvent struct {
	number  uint64
	message []byte
}

// Subscribe returns once the feed has answered. Call Next often enough to keep up: a node retains
// only its newest events.
func Subscribe(ctx context.Context, o FeedOptions) (*Subscriber, error) {
	socket, err := connect(o.Addr)
	if err != nil {
		return nil, err
	}
	s := &Subscriber{
		socket: socket, timeout: cmp.Or(o.Timeout, defaultTimeout), session: mold.AnySession,
		next: max(o.From, 1), held: make([]heldEvent, heldEvents), perPacket: 1,
	}
	arena := make([]byte, heldEvents*heldSize)
	for i := range s.held {
		s.held[i].message = arena[i*heldSize:][:0:heldSize]
	}
	if o.Lineage != 0 {
		s.session = mold.SessionOf(o.Lineage)
	}
	if err := s.fetch(ctx, func() bool { return s.known > 0 }); err != nil {
		return nil, errors.Join(err, socket.close())
	}
	return s, nil
}

// Next waits for the next event, whose bytes are valid until the following call.
func (s *Subscriber) Next(ctx context.Context) (Event, error) {
	held := &s.held[s.next%heldEvents]
	if held.number != s.next {
		if err := s.fetch(ctx, func() bool { return held.number == s.next }); err != nil {
			return Event{}, err
		}
	}
	eventType, payload, ok := wire.ParseEvent(held.message)
	if !ok {
		return Event{}, fmt.Errorf("event %d from %v has no type: this is not a Spindle feed", s.next, s.socket.addr)
	}
	s.next++
	return Event{held.number, Payload{eventType, payload}}, nil
}

// fetch reads packets, and asks for those that are missing, until it is done.
func (s *Subscriber) fetch(ctx context.Context, done func() bool) error {
	start := time.Now()
	s.patience, s.retryAt = leastPatience, start.Add(leastPatience)
	for healthyAt := start; !done(); {
		now := time.Now()
		if now.After(s.renewAt) {
			s.subscribe(now)
		}
		if packet := s.socket.read(); packet != nil {
			if err := s.accept(packet); err != nil {
				return err
			}
			if s.known <= s.next {
				healthyAt = now // A quiet feed is not a broken one.
			}
		} else if err := s.socket.wait(ctx, s.ask(now)); err != nil {
			return err
		}
		if !done() && now.Sub(healthyAt) > s.timeout {
			return errors.New(s.socket.silence(s.timeout) + ": check that it is a node's feed, and that its feed_networks include this host")
		}
	}
	return nil
}

func (s *Subscriber) accept(packet []byte) error {
	h, messages, ok := mold.ParsePacket(packet)
	if !ok {
		return nil
	}
	if s.session == mold.AnySession {
		s.session = h.Session
	}
	if h.Session != s.session {
		return fmt.Errorf("the feed at %v is session %q, not %q: the node's data was replaced, so its events are numbered afresh",
			s.socket.addr, h.Session, s.session)
	}
	if h.Sequence == mold.NotRetained && s.known > s.next {
		return fmt.Errorf("event %d from %v: %w", s.next, s.socket.addr, ErrTooOld)
	}
	if h.Count > 0 {
		s.perPacket = max(uint64(h.Count)*(netpath.MaxDatagram-mold.HeaderSize)/uint64(len(messages)), 1)
	}
	s.known = max(s.known, h.Sequence+uint64(h.Count))
	for number := h.Sequence; len(messages) > 0; number++ {
		var message []byte
		message, messages = mold.NextMessage(messages)
		if held := &s.held[number%heldEvents]; number-s.next < heldEvents && held.number != number {
			held.number, held.message = number, append(held.message[:0], message...)
		}
	}
	return nil
}

// ask sends whatever requests are due, and returns how long to wait for their answers.
func (s *Subscriber) ask(now time.Time) time.Duration {
	if now.After(s.retryAt) {
		s.subscribe(now) // The heartbeat that answers it reveals a lost last packet.
		s.askedTo = 0
		s.patience = min(2*s.patience, renewEvery)
		s.retryAt = now.Add(s.patience)
	}
	if s.askedTo <= s.next {
		s.requestGaps()
	}
	return s.retryAt.Sub(now)
}

func (s *Subscriber) subscribe(now time.Time) {
	s.request(s.next, 0)
	s.renewAt = now.Add(renewEvery)
}

func (s *Subscriber) requestGaps() {
	number, end := s.next, min(s.known, s.next+heldEvents)
	for requests := 0; number < end && requests < requestBurst; {
		if s.held[number%heldEvents].number == number {
			number++
			continue
		}
		s.request(number, s.perPacket)
		number = min(number+s.perPacket, end)
		requests++
	}
	s.askedTo = number
}

func (s *Subscriber) request(from, count uint64) {
	h := mold.Header{Session: s.session, Sequence: from, Count: uint16(count)}
	s.socket.write(h.Append(s.outbox[:0]))
}

// Close frees the socket. The node stops sending a few seconds later.
func (s *Subscriber) Close() error { return s.socket.close() }
