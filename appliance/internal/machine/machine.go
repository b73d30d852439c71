// Package machine is the replicated state machine: a service, with the session table and the
// numbering of events around it. It has no clock, disk or socket.
package machine

import (
	"errors"
	"fmt"
	"io"
	"unsafe"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/internal/dispatch"
	"github.com/spindle/spindle/internal/layout"
	"github.com/spindle/spindle/journal"
	"github.com/spindle/spindle/netpath/wire"
)

// Machine applies inputs. It is for one goroutine, except where a method says otherwise.
type Machine struct {
	service   service.Service
	table     dispatch.Table
	replyRoom int // The bytes that each cached reply takes up.

	epoch     Epoch
	sessions  *Sessions
	last      uint64
	timeNs    int64
	nextEvent uint64

	call      dispatch.Call
	forgotten wire.Reply
}

// New checks a service's messages, and returns a Machine that has applied nothing.
func New(s service.Service) (*Machine, error) {
	m := &Machine{service: s, sessions: newSessions(), nextEvent: 1}
	if name := s.Name(); len(name) == 0 || len(name) > len(m.epoch.Service) {
		return nil, fmt.Errorf("service name %q: use from 1 to %d bytes", name, len(m.epoch.Service))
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
func (m *Machine) Name() string { return m.service.Name() }

// Last returns the sequence and the time of the last input, or zeros.
func (m *Machine) Last() (sequence uint64, timeNs int64) { return m.last, m.timeNs }

// Epoch returns the last epoch marker.
func (m *Machine) Epoch() Epoch { return m.epoch }

// NextEvent returns the number that the next event will get.
func (m *Machine) NextEvent() uint64 { return m.nextEvent }

// Sessions returns the session table, which only Apply may change.
func (m *Machine) Sessions() *Sessions { return m.sessions }

// SaveService writes the service's state alone.
func (m *Machine) SaveService(w io.Writer) error { return m.service.Snapshot(w) }

// Refusal returns why the service could not read a request, or 0 if it can. Any goroutine may
// call it.
func (m *Machine) Refusal(r *wire.Request) (code uint16) {
	switch h := m.table.Handler(r.Type); {
	case h == nil:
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
		return m.enter(layout.View[Epoch](r.Payload()))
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

func (m *Machine) giveCache(s *Session) { s.replies = layout.Aligned(int(s.Window) * m.replyRoom) }

func holds[T Epoch | Limits | Open | Refused](r *journal.Record) bool {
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
	m.call.Begin(s.Client, r.TimeNs, sink)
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
	return reply, nil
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
