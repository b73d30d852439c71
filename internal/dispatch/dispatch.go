// Package dispatch is the side of the Service contract that only the node sees.
package dispatch

import (
	"errors"
	"fmt"

	"github.com/spindle/spindle/internal/layout"
	"github.com/spindle/spindle/netpath/wire"
)

// Handler applies one type of request.
type Handler struct {
	Request, Reply *layout.Layout
	ReplyType      uint16
	Since          uint32 // The first version of the service that has it.
	// Run is given a valid request, and room for the reply. Both are aligned.
	Run func(c *Call, request, reply []byte) error
}

// Table is what a service has registered. It does not change once it is sealed.
type Table struct {
	handlers []*Handler // By type id.
	layouts  map[uint16]*layout.Layout
	errs     []error
	events   []uint16
	sealed   bool
}

// Declare checks a message type, and that it has its id to itself. It returns nil for a bad one,
// which Seal reports.
func Declare[M any](t *Table, id uint16, limit int) *layout.Layout {
	if t.sealed {
		panic("service: messages may be registered only during Register")
	}
	l, err := layout.Of[M](limit)
	switch other := t.layouts[id]; {
	case err != nil:
	case id == 0 || id > wire.MaxType:
		err = fmt.Errorf("message %v has type id %d: use one from 1 to %d", l.Type, id, wire.MaxType)
	case other != nil && other.Type != l.Type:
		err = fmt.Errorf("messages %v and %v both have type id %d: give each its own", other.Type, l.Type, id)
	}
	if err != nil {
		t.errs = append(t.errs, err)
		return nil
	}
	if t.layouts == nil {
		t.layouts = map[uint16]*layout.Layout{}
	}
	t.layouts[id] = l
	return l
}

// Add sets the handler of a declared request.
func (t *Table) Add(id uint16, h *Handler) {
	if t.Handler(id) != nil {
		t.errs = append(t.errs, fmt.Errorf("message %v has two handlers: register it once", h.Request.Type))
	}
	for int(id) >= len(t.handlers) {
		t.handlers = append(t.handlers, nil)
	}
	t.handlers[id] = h
}

// AddEvent marks a declared message as an event.
func (t *Table) AddEvent(id uint16) { t.events = append(t.events, id) }

// Requests returns the layouts of the requests, by type id.
func (t *Table) Requests() map[uint16]*layout.Layout {
	requests := map[uint16]*layout.Layout{}
	for id, h := range t.handlers {
		if h != nil {
			requests[uint16(id)] = h.Request
		}
	}
	return requests
}

// Events returns the layouts of the events, by type id.
func (t *Table) Events() map[uint16]*layout.Layout {
	events := map[uint16]*layout.Layout{}
	for _, id := range t.events {
		events[id] = t.layouts[id]
	}
	return events
}

// Seal ends registration, and returns all that was wrong with it.
func (t *Table) Seal() error {
	t.sealed = true
	if len(t.errs) == 0 && len(t.handlers) == 0 {
		return errors.New("it handles no request: call service.Handle in Register")
	}
	return errors.Join(t.errs...)
}

// Handler returns the handler of a type id, or nil.
func (t *Table) Handler(id uint16) *Handler {
	if int(id) >= len(t.handlers) {
		return nil
	}
	return t.handlers[id]
}

// LargestReply returns the size of the largest reply message, in bytes.
func (t *Table) LargestReply() (size int) {
	for _, h := range t.handlers {
		if h != nil {
			size = max(size, h.Reply.Size)
		}
	}
	return size
}

// Sink takes the events that a service emits. payload is valid only during the call.
type Sink interface {
	Event(eventType uint16, payload []byte)
}

// Call is the input that is being applied. Its fields are unexported because service.Context
// shares them.
type Call struct {
	client  uint32
	version uint32
	timeNs  int64
	events  uint32
	sink    Sink
	scratch [wire.MaxEventSize]byte
}

// Begin starts on an input.
func (c *Call) Begin(client, version uint32, timeNs int64, sink Sink) {
	c.client, c.version, c.timeNs, c.events, c.sink = client, version, timeNs, 0, sink
}

// Version returns that of the service's behaviour.
func (c *Call) Version() uint32 { return c.version }

// Client returns who sent the input.
func (c *Call) Client() uint32 { return c.client }

// TimeNs returns the input's time.
func (c *Call) TimeNs() int64 { return c.timeNs }

// Events returns how many events the input has caused.
func (c *Call) Events() uint32 { return c.events }

// Emit passes on a copy of an event, with its padding zeroed.
func (c *Call) Emit(id uint16, l *layout.Layout, event []byte) {
	payload := c.scratch[:copy(c.scratch[:], event)]
	l.ZeroPadding(payload)
	c.events++
	c.sink.Event(id, payload)
}
