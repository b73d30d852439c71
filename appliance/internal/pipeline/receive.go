package pipeline

import (
	"sync/atomic"

	"github.com/spindle/spindle/appliance/internal/machine"
	"github.com/spindle/spindle/internal/cpu"
	"github.com/spindle/spindle/internal/layout"
	"github.com/spindle/spindle/journal"
	"github.com/spindle/spindle/netpath"
	"github.com/spindle/spindle/netpath/mold"
	"github.com/spindle/spindle/netpath/wire"
	"github.com/spindle/spindle/ring"
)

// receiveBurst is the most datagrams that one Poll takes.
const receiveBurst = 64

// receiveStage checks, numbers and stamps inputs. It admits each request once and in order, by
// its own copy of the session table, so repeats never reach the journal.
type receiveStage struct {
	path     netpath.Path
	deliver  func(netpath.Channel, *netpath.Peer, []byte)
	clock    func() int64
	machine  *machine.Machine // Only for Refusal.
	sessions *machine.Sessions
	lineage  uint64
	log      *journal.Log // Only for Full.
	errands  *errands
	paused   atomic.Bool
	keys     atomic.Pointer[keyring]

	input     batchWriter
	shortcut  *ring.Ring[envelope]
	shortcuts *ring.Producer

	sequence uint64 // Of the last input.
	timeNs   int64
	stamped  bool // The clock has been read in this Poll.

	repeats, refused, malformed cpu.Counter
}

func newReceiveStage(p Parts, input *ring.Records, shortcut *ring.Ring[envelope]) *receiveStage {
	m := p.State.machine
	s := &receiveStage{
		path: p.Path, clock: p.Clock, machine: m, sessions: m.Sessions().Clone(), lineage: m.Epoch().Lineage,
		log: p.State.Log, errands: newErrands(p.Waiters[Receive]),
		input: batchWriter{writer: input.Writer(nil)}, shortcut: shortcut, shortcuts: shortcut.Producer(nil),
	}
	s.sequence, s.timeNs = m.Last()
	s.deliver = s.take
	return s
}

func (s *receiveStage) Poll(int64) int {
	s.errands.poll()
	s.stamped = false
	n := s.path.Receive(receiveBurst, s.deliver)
	s.input.publish()
	return n
}

func (s *receiveStage) take(on netpath.Channel, from *netpath.Peer, datagram []byte) {
	if on == netpath.Feed {
		s.takeFeedRequest(from, datagram)
		return
	}
	h, body, err := wire.ParseHeader(datagram)
	switch {
	case err == wire.ErrMalformed || h.Kind.FromNode(): //nolint:errorlint // It is never wrapped.
		s.malformed.Add(1)
	case err != nil:
		s.refuse(from, h, wire.Unsupported, 0)
	case h.Kind == wire.Requests:
		s.takeRequests(from, h, body)
	case h.Kind == wire.Open:
		s.takeOpen(from, h, body)
	case h.Kind == wire.Close:
		s.takeClose(from, h)
	default:
		s.malformed.Add(1)
	}
}

func (s *receiveStage) takeFeedRequest(from *netpath.Peer, request []byte) {
	if len(request) != mold.HeaderSize {
		s.malformed.Add(1)
		return
	}
	e := envelope{peer: *from, on: netpath.Feed, size: mold.HeaderSize}
	copy(e.body[:], request)
	s.cutShort(&e)
}

func (s *receiveStage) takeOpen(from *netpath.Peer, h wire.Header, body []byte) {
	greeting, ok := wire.ParseGreeting(body)
	if !ok {
		s.malformed.Add(1)
		return
	}
	if s.sessions.FindOpened(h.Client, h.Number) == nil {
		open := machine.Open{Nonce: h.Number, Window: min(max(greeting.Window, 1), wire.MaxWindow)}
		if !s.admit(machine.TypeOpen, layout.Bytes(&open), h.Client, 0, 0) {
			s.refuse(from, h, s.whyNot(), h.Number)
			return
		}
		s.sessions.Open(s.sequence, h.Client, &open)
	}
	s.note(from, h, 0)
}

func (s *receiveStage) takeClose(from *netpath.Peer, h wire.Header) {
	if session := s.find(h); session != nil {
		if !s.admit(machine.TypeClose, nil, h.Client, h.Session, 0) {
			s.refuse(from, h, s.whyNot(), h.Number)
			return
		}
		s.sessions.Close(session)
	}
	s.note(from, h, 0)
}

func (s *receiveStage) find(h wire.Header) *machine.Session {
	if session := s.sessions.Find(h.Session); session != nil && h.Lineage == s.lineage && h.Client == session.Client {
		return session
	}
	return nil
}

func (s *receiveStage) takeRequests(from *netpath.Peer, h wire.Header, body []byte) {
	count, session := wire.CountRequests(body), s.find(h)
	switch {
	case count == 0 || h.Number == 0:
		s.malformed.Add(1)
	case session == nil:
		s.refuse(from, h, wire.Expired, h.Number)
	case h.Number >= session.Next && s.closed():
		s.refuse(from, h, s.whyNot(), session.Next)
	case h.Number > session.Next:
		s.refuse(from, h, wire.Missing, session.Next)
	default:
		repeats := int(min(session.Next-h.Number, uint64(count)))
		if s.note(from, h, repeats) && !s.admitRequests(session, body, repeats) {
			s.refuse(from, h, s.whyNot(), session.Next)
		}
	}
}

// admitRequests skips the repeats and admits the rest, for as long as there is room.
func (s *receiveStage) admitRequests(session *machine.Session, body []byte, repeats int) bool {
	s.repeats.Add(uint64(repeats))
	for i := 0; len(body) > 0; i++ {
		var r wire.Request
		if r, body = wire.NextRequest(body); i < repeats {
			continue
		}
		inputType, payload := r.Type, r.Payload
		refused := machine.Refused{Code: s.machine.Refusal(&r), Type: r.Type}
		if refused.Code != 0 {
			inputType, payload = machine.TypeRefused, layout.Bytes(&refused)
		}
		if !s.admit(inputType, payload, session.Client, session.ID, session.Next) {
			return false
		}
		s.sessions.Advance(session)
	}
	return true
}

// closed is true while new inputs are refused. A full disk still has room for those in flight.
func (s *receiveStage) closed() bool { return s.paused.Load() || s.log.Full() }

// whyNot returns the answer to an input that was not admitted.
func (s *receiveStage) whyNot() wire.Kind {
	switch {
	case s.paused.Load():
		return wire.Paused
	case s.log.Full():
		return wire.DiskFull
	}
	return wire.Busy
}

// admit puts the next input in the ring, or reports that it cannot.
func (s *receiveStage) admit(inputType uint16, payload []byte, client uint32, session, number uint64) bool {
	if s.closed() {
		return false
	}
	size := journal.RecordHeaderSize + len(payload)
	claimed := s.input.tryClaim(size - ring.RecordHeaderSize)
	if claimed == nil {
		return false
	}
	if !s.stamped {
		s.stamped, s.timeNs = true, max(s.timeNs, s.clock())
	}
	s.sequence++
	r := inputIn(claimed)
	*r = journal.Record{
		Size: uint32(size), Type: inputType, Version: wire.LayoutVersion,
		Sequence: s.sequence, TimeNs: s.timeNs, Session: session, Number: number, Client: client,
	}
	copy(r.Payload(), payload)
	return true
}

// note tells the logic stage whom to answer, or else tells the sender that there is no room.
func (s *receiveStage) note(from *netpath.Peer, h wire.Header, repeats int) bool {
	claimed := s.input.tryClaim(envelopeSize)
	if claimed == nil {
		s.refuse(from, h, s.whyNot(), h.Number)
		return false
	}
	claimed.Tag = noteTag
	*envelopeIn(claimed) = envelope{peer: *from, header: h, repeats: uint32(repeats)}
	return true
}

func (s *receiveStage) refuse(to *netpath.Peer, h wire.Header, kind wire.Kind, number uint64) {
	s.refused.Add(1)
	h.Kind, h.Number = kind, number
	s.cutShort(&envelope{peer: *to, header: h})
}

// cutShort drops the envelope if the shortcut is full, since its sender will try again.
func (s *receiveStage) cutShort(e *envelope) {
	if seq, err := s.shortcuts.TryClaim(1); err == nil {
		*s.shortcut.At(seq) = *e
		s.shortcuts.Publish(seq, 1)
	}
}
