// Package machine is the replicated state machine: a service, with the session table and the
// numbering of events around it. It has no clock, disk or socket.
package machine

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"unsafe"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/ha"
	"github.com/spindle/spindle/internal/dispatch"
	"github.com/spindle/spindle/internal/layout"
	"github.com/spindle/spindle/journal"
	"github.com/spindle/spindle/netpath/wire"
)

// Machine applies inputs. It is for one goroutine, except where a method says otherwise.
type Machine struct {
	service        service.Service
	name           string
	oldest, newest uint32 // The service's versions.
	table          dispatch.Table
	replyRoom      int // The bytes that each cached reply takes up.

	epoch     Epoch
	history   ha.History
	version   uint32
	output    uint32 // The checksum of all events and replies.
	sessions  *Sessions
	last      uint64
	timeNs    int64
	nextEvent uint64

	call      dispatch.Call
	sink      dispatch.Sink
	forgotten wire.Reply
}

// New checks a service's messages, and returns a Machine that has applied nothing.
func New(s service.Service) (*Machine, error) {
	m := &Machine{service: s, name: s.Name(), oldest: 1, newest: 1, sessions: newSessions(), nextEvent: 1}
	if name := m.name; len(name) == 0 || len(name) > len(m.epoch.Service) {
		return nil, fmt.Errorf("service name %q: use from 1 to %d bytes", name, len(m.epoch.Service))
	}
	if v, ok := s.(service.Versioned); ok {
		if m.oldest, m.newest = v.Versions(); m.oldest < 1 || m.newest < m.oldest {
			return nil, fmt.Errorf("service %q has versions %d to %d: count them from 1, the oldest first", m.name, m.oldest, m.newest)
		}
	}
	s.Register((*service.Registry)(&m.table))
	if err := m.table.Seal(); err != nil {
		return nil, fmt.Errorf("service %q: %w", s.Name(), err)
	}
	m.replyRoom = wire.ReplyHeaderSize + (max(m.table.LargestReply(), wire.MaxRejectionSize)+7)&^7
	m.forgotten = m.reject(make([]byte, m.replyRoom), wire.CodeForgotten, "the request was applied, but its reply is no longer kept")
	return m, nil
}

// Name returns the service's name.
func (m *Machine) Name() string { return m.name }

// Last returns the sequence and the time of the last input, or zeros.
func (m *Machine) Last() (sequence uint64, timeNs int64) { return m.last, m.timeNs }

// Epoch returns the last epoch marker.
func (m *Machine) Epoch() Epoch { return m.epoch }

// History returns a copy of where each epoch began.
func (m *Machine) History() ha.History { return slices.Clone(m.history) }

// Version returns that of the service's behaviour now, or 0 before the first input.
func (m *Machine) Version() uint32 { return m.version }

// NewestVersion returns the latest that the binary has. Any goroutine may call it.
func (m *Machine) NewestVersion() uint32 { return m.newest }

// Output returns a checksum of all events and replies so far, by which replicas are compared.
func (m *Machine) Output() uint32 { return m.output }

// NextEvent returns the number that the next event will get.
func (m *Machine) NextEvent() uint64 { return m.nextEvent }

// Sessions returns the session table, which only Apply may change.
func (m *Machine) Sessions() *Sessions { return m.sessions }

// SaveService writes the service's state alone.
func (m *Machine) SaveService(w io.Writer) error { return m.service.Snapshot(w) }

// Refusal returns why the service could not read a request at a version, or 0 if it can. Any
// goroutine may call it.
func (m *Machine) Refusal(r *wire.Request, version uint32) (code uint16) {
	switch h := m.table.Handler(r.Type); {
	case h == nil || h.Since > version:
		return wire.CodeUnknownType
	case r.Layout != wire.LayoutVersion || !h.Request.Valid(r.Payload):
		return wire.CodeMalformed
	}
	return 0
}

// Apply applies the next input and passes its events to sink. For a request it returns the
// reply, which is valid until the next call. An error means that this binary cannot follow the
// journal, and must not go on.
func (m *Machine) Apply(r *journal.Record, sink dispatch.Sink) (reply wire.Reply, err error) {
	if r.Sequence != m.last+1 {
		return nil, fmt.Errorf("input %d follows input %d: the journal is not whole", r.Sequence, m.last)
	}
	if r.Type <= wire.MaxType || r.Type == TypeRefused {
		reply, err = m.applyRequest(r, sink)
	} else {
		err = m.applyOwn(r)
	}
	if err != nil {
		return nil, fmt.Errorf("input %d of type %d: %w", r.Sequence, r.Type, err)
	}
	m.last, m.timeNs = r.Sequence, r.TimeNs
	return reply, nil
}

var errUnreadable = errors.New("this binary cannot read it: run the one that wrote the journal, or a later one")

func (m *Machine) applyOwn(r *journal.Record) error {
	switch {
	case r.Type == TypeEpoch && holds[Epoch](r):
		e := layout.View[Epoch](r.Payload())
		if err := m.enter(e); err != nil {
			return err
		}
		m.history = append(m.history, ha.Marker{Epoch: e.Epoch, Sequence: r.Sequence})
		return m.switchTo(cmp.Or(m.version, e.Version))
	case r.Type == TypeVersion && holds[Version](r):
		return m.switchTo(layout.View[Version](r.Payload()).Version)
	case r.Type == TypeLimits && holds[Limits](r):
		m.sessions.limits = *layout.View[Limits](r.Payload())
	case r.Type == TypeOpen && holds[Open](r):
		open := layout.View[Open](r.Payload())
		if open.Window < 1 || open.Window > wire.MaxWindow {
			return errUnreadable
		}
		m.giveCache(m.sessions.Open(r.Sequence, r.Client, open))
	case r.Type == TypeClose:
		if s := m.sessions.Find(r.Session); s != nil {
			m.sessions.Close(s)
		}
	default:
		return errUnreadable
	}
	return nil
}

// enter starts an epoch. Sessions are named within a lineage, so they end with it.
func (m *Machine) enter(e *Epoch) error {
	if name := e.serviceName(); name != m.service.Name() {
		return fmt.Errorf("the journal belongs to service %q, not %q: give each its own data directory", name, m.service.Name())
	}
	if limits := m.sessions.limits; e.Lineage != m.epoch.Lineage {
		m.sessions = newSessions()
		m.sessions.limits = limits
	}
	m.epoch = *e
	return nil
}

func (m *Machine) switchTo(version uint32) error {
	if version < m.oldest || version > m.newest {
		return fmt.Errorf("the service is at version %d here, and this binary has versions %d to %d: run one that has it", version, m.oldest, m.newest)
	}
	m.version = version
	return nil
}

func (m *Machine) giveCache(s *Session) { s.replies = layout.Aligned(int(s.Window) * m.replyRoom) }

func holds[T Epoch | Limits | Open | Refused | Version](r *journal.Record) bool {
	var payload T
	return r.Version == wire.LayoutVersion && uintptr(len(r.Payload())) == unsafe.Sizeof(payload)
}

// applyRequest has the last word on which requests count. The receive stage admits only the next
// of a live session, so any other means that the two tables have parted.
func (m *Machine) applyRequest(r *journal.Record, sink dispatch.Sink) (wire.Reply, error) {
	s := m.sessions.Find(r.Session)
	if s == nil || s.Next != r.Number {
		return nil, fmt.Errorf("request %d is not the next of session %d", r.Number, r.Session)
	}
	room := m.roomFor(s, r.Number)
	m.sink = sink
	m.call.Begin(s.Client, m.version, r.TimeNs, (*summing)(m))
	var reply wire.Reply
	switch h := m.table.Handler(r.Type); {
	case h != nil && r.Version == wire.LayoutVersion && h.Request.Valid(r.Payload()):
		reply = m.run(h, r.Payload(), room)
	case r.Type == TypeRefused && holds[Refused](r):
		code := layout.View[Refused](r.Payload()).Code
		reply = m.reject(room, code, refusalReason(code))
	default:
		return nil, errUnreadable
	}
	m.nextEvent += uint64(m.call.Events())
	m.sessions.Advance(s)
	if reply.Type() == wire.Rejected {
		m.sum(reply[2 : wire.ReplyHeaderSize+2]) // A later binary may word the reason better.
	} else {
		m.sum(reply)
	}
	return reply, nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (m *Machine) sum(b []byte) { m.output = crc32.Update(m.output, castagnoli, b) }

// summing is a Machine as the sink of its own service.
type summing Machine

func (s *summing) Event(eventType uint16, payload []byte) {
	s.output ^= uint32(eventType)
	(*Machine)(s).sum(payload)
	s.sink.Event(eventType, payload)
}

func refusalReason(code uint16) string {
	if code == wire.CodeUnknownType {
		return "the service has no such request: check that the client is meant for this service"
	}
	return "the request does not fit the layout of its type: use the service's own messages"
}

func (m *Machine) roomFor(s *Session, number uint64) []byte {
	return s.replies[int(number%uint64(s.Window))*m.replyRoom:][:m.replyRoom]
}

func (m *Machine) run(h *dispatch.Handler, request, room []byte) wire.Reply {
	payload := room[wire.ReplyHeaderSize:]
	if err := h.Run(&m.call, request, payload); err != nil {
		var code uint16
		if rejection, ok := errors.AsType[*service.Rejection](err); ok && rejection.Code <= wire.MaxType {
			code = rejection.Code
		}
		return m.reject(room, code, err.Error())
	}
	h.Reply.ZeroPadding(payload)
	return wire.FinishReply(room, h.ReplyType, h.Reply.Size, m.nextEvent, m.call.Events())
}

func (m *Machine) reject(room []byte, code uint16, reason string) wire.Reply {
	size := wire.PutRejection(room[wire.ReplyHeaderSize:], code, reason)
	return wire.FinishReply(room, wire.Rejected, size, m.nextEvent, m.call.Events())
}

// Recall returns the reply to a request that has been applied, or a rejection if it is older
// than the session's window. It is valid until the next Apply.
func (m *Machine) Recall(s *Session, number uint64) wire.Reply {
	if number == 0 || number >= s.Next || s.Next-number > uint64(s.Window) {
		return m.forgotten
	}
	reply, _ := wire.NextReply(m.roomFor(s, number))
	return reply
}
