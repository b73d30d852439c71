// Package client talks to a Spindle node: a [Session] sends requests, and a [Subscriber] reads
// the feed of events.
//
// A session numbers its requests and resends them until they are answered, through loss and
// restarts of the node, which applies each once and in order. [Call] makes one request at a
// time. [Send] and [Session.Poll] keep many in flight, pack them into few datagrams, and
// allocate nothing.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/spindle/spindle/netpath"
	"github.com/spindle/spindle/netpath/wire"
)

// MaxWindow is the most requests that a session may have in flight.
const MaxWindow = wire.MaxWindow

const (
	defaultWindow  = 256
	defaultTimeout = 30 * time.Second
	// A resend waits for the round trip and at least leastPatience, doubling to mostPatience.
	leastPatience = 10 * time.Millisecond
	mostPatience  = 200 * time.Millisecond
	closeAttempts = 3
)

var (
	// ErrWindowFull tells the caller of Send to Poll for replies first.
	ErrWindowFull = errors.New("the session's window is full")
	// ErrOutcomeUnknown ends a session. Each of its unanswered requests may have been applied.
	ErrOutcomeUnknown = errors.New("the outcome of unanswered requests is unknown")

	errClosed = errors.New("the session is closed")
)

// Options describe a session. Only Addrs is required.
type Options struct {
	// Addrs are a node's request ports. After a silence the session tries the next.
	Addrs []netip.AddrPort
	// Client says whose requests these are. The default is 1.
	Client uint32
	// Window is the most requests in flight, up to MaxWindow. The default is 256.
	Window int
	// Timeout is how long to go on without progress. The default is 30 seconds.
	Timeout time.Duration
	// Refused, unless nil, is told when the node starts to refuse requests for now, and why. The
	// session goes on resending them.
	Refused func(reason string)
}

// Session is an ordered stream of requests, for one goroutine at a time.
type Session struct {
	options  Options
	socket   *socket
	addr     int         // Which of options.Addrs the socket is for.
	header   wire.Header // Names the session.
	greeting wire.Greeting
	refusal  wire.Kind // The last that the node gave since any progress, or 0.
	err      error     // Why the session has ended.

	window
	progressAt time.Time // When a reply last came, or the wait for one began.
	heardAt    time.Time // When the present address last answered, or was first tried.
	resendAt   time.Time
	patience   time.Duration
	roundTrip  time.Duration
	reply      Reply
	outbox     [netpath.MaxDatagram]byte
}

// Dial opens a session. It keeps trying until a node answers, ctx ends, or the timeout passes.
func Dial(ctx context.Context, o Options) (*Session, error) {
	o.Client, o.Window, o.Timeout = cmp.Or(o.Client, 1), cmp.Or(o.Window, defaultWindow), cmp.Or(o.Timeout, defaultTimeout)
	if len(o.Addrs) == 0 {
		return nil, errors.New("no address to dial: give at least one")
	}
	if o.Window < 1 || o.Window > MaxWindow {
		return nil, fmt.Errorf("window of %d requests: use from 1 to %d", o.Window, MaxWindow)
	}
	socket, err := connect(o.Addrs[0])
	if err != nil {
		return nil, err
	}
	s := &Session{options: o, socket: socket}
	if err := s.open(ctx); err != nil {
		return nil, errors.Join(err, s.socket.close())
	}
	s.init(min(o.Window, int(s.greeting.Window)))
	return s, nil
}

func (s *Session) open(ctx context.Context) error {
	question := wire.Header{Kind: wire.Open, Client: s.options.Client, Number: rand.Uint64()}
	greeting := wire.Greeting{Window: uint32(s.options.Window)}
	for s.progressed(time.Now()); ; s.loseHope(time.Now()) {
		s.socket.write(greeting.Append(question.Append(s.outbox[:0])))
		h, body, err := s.await(ctx, wire.Opened)
		if err != nil {
			return err
		}
		if g, ok := wire.ParseGreeting(body); ok && h.Number == question.Number && g.Window > 0 {
			s.header, s.greeting = h, g
			return nil
		}
		if late := time.Since(s.progressAt) > s.options.Timeout; late && s.refusal != 0 {
			return s.stalled()
		} else if late {
			return fmt.Errorf("%s: check that a node is running and listens there", s.socket.silence(s.options.Timeout))
		}
	}
}

// await returns the next datagram of one kind, or nothing when it is time to resend.
func (s *Session) await(ctx context.Context, kind wire.Kind) (wire.Header, []byte, error) {
	for time.Now().Before(s.resendAt) {
		if err := s.socket.wait(ctx, time.Until(s.resendAt)); err != nil {
			return wire.Header{}, nil, err
		}
		h, body, err := wire.ParseHeader(s.socket.read())
		if errors.Is(err, wire.ErrVersion) {
			return h, nil, fmt.Errorf("the node at %v speaks %w: use a client of its release", s.socket.addr, err)
		}
		if err == nil && h.Kind == kind {
			return h, body, nil
		}
		s.noteRefusal(h.Kind)
	}
	return wire.Header{}, nil, nil
}

var refusalReasons = map[wire.Kind]string{
	wire.Busy:     "it is overloaded",
	wire.Paused:   "an operator has paused it, and can resume it",
	wire.DiskFull: "its disk is nearly full, and it will go on when there is room",
}

// noteRefusal needs to do no more, since the next resend is the retry.
func (s *Session) noteRefusal(kind wire.Kind) {
	if reason := refusalReasons[kind]; reason != "" && kind != s.refusal {
		if s.refusal = kind; s.options.Refused != nil {
			s.options.Refused(reason)
		}
	}
}

// stalled says why there was no progress within the timeout.
func (s *Session) stalled() error {
	if s.refusal != 0 && s.socket.lastErr == nil {
		return fmt.Errorf("the node at %v has refused requests for %v: %s", s.socket.addr, s.options.Timeout, refusalReasons[s.refusal])
	}
	return errors.New(s.socket.silence(s.options.Timeout))
}

// progressed restarts the clocks for resending and giving up.
func (s *Session) progressed(now time.Time) {
	s.progressAt, s.heardAt, s.refusal = now, now, 0
	s.patience = leastPatience + 2*s.roundTrip
	s.resendAt = now.Add(s.patience)
}

// loseHope sets a later time for the next resend, and moves on from an address that is silent.
func (s *Session) loseHope(now time.Time) {
	s.patience = min(2*s.patience, mostPatience+2*s.roundTrip)
	s.resendAt = now.Add(s.patience)
	if len(s.options.Addrs) == 1 || now.Sub(s.heardAt) < mostPatience {
		return
	}
	s.addr, s.heardAt = (s.addr+1)%len(s.options.Addrs), now
	if next, err := connect(s.options.Addrs[s.addr]); err == nil { // Else it gets another turn later.
		_ = s.socket.close()
		s.socket = next
	}
}

// Feed returns the options for subscribing to the node's feed, from before any event that the
// session's requests cause.
func (s *Session) Feed() FeedOptions {
	return FeedOptions{
		Addr:    netip.AddrPortFrom(s.socket.addr.Addr(), s.greeting.FeedPort),
		Lineage: s.header.Lineage, From: s.greeting.NextEvent, Timeout: s.options.Timeout,
	}
}

// Close tells the node, without insisting, that it may forget the session.
func (s *Session) Close() error {
	for attempt := 0; s.err == nil && attempt < closeAttempts; attempt++ {
		h := s.header
		h.Kind = wire.Close
		s.socket.write(h.Append(s.outbox[:0]))
		s.loseHope(time.Now())
		if answer, _, _ := s.await(context.Background(), wire.Expired); answer.Kind == wire.Expired {
			break
		}
	}
	s.err = errClosed
	return s.socket.close()
}
