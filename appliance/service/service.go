// Package service is the contract between a Spindle node and the state machine that it runs.
//
// The node calls a service from one goroutine, with inputs that are already durable, and at a
// restart loads a snapshot into a new instance and replays the rest. A second instance, on another
// goroutine, takes the snapshots, so instances must share nothing that changes. And a service must be
// deterministic: what it does may depend on its state and the input alone, never on the wall
// clock, random numbers, I/O, other goroutines or the order of a map.
//
// # Messages
//
// Requests, replies and events are plain structs with a TypeID method. Their fields may be sized
// integers, floats, bools, and arrays and structs of those. Each type is checked once, at
// start-up, and is then read in place, without decoding. A request or an event may have up to
// 1,024 bytes, and a reply 512.
package service

import (
	"io"
	"time"

	"github.com/spindle/spindle/internal/dispatch"
	"github.com/spindle/spindle/internal/layout"
	"github.com/spindle/spindle/netpath/wire"
)

// Service is a deterministic state machine.
type Service interface {
	// Name identifies the service in its journal, so that another cannot replay it by mistake. It
	// has from 1 to 32 bytes, and never changes.
	Name() string
	// Register declares the service's messages, by [Handle] and [Publish]. It is called once,
	// before any input.
	Register(*Registry)
	// Snapshot writes the whole state. Equal states must give equal bytes.
	Snapshot(io.Writer) error
	// Restore reads what Snapshot wrote into a new instance, after Register. The journal before a
	// snapshot is in time deleted, so what Snapshot leaves out is lost.
	Restore(io.Reader) error
}

// Versioned is a Service whose behaviour has changed. A journal has one version at a time: the newest
// of the binary that began it, until an operator switches to a later one by an input. So every node,
// and every replay, changes at the same input. Any other Service has version 1.
type Versioned interface {
	Service
	// Versions returns the range that the binary has. Handlers choose by [Context.Version]. Keep an old
	// one for as long as a journal or a snapshot that you may want to read needs it.
	Versions() (oldest, newest uint32)
}

// Message is a request, a reply or an event.
type Message interface {
	// TypeID returns a constant from 1 to 0xFEFF that no other message of the service has.
	TypeID() uint16
}

// Registry collects a service's messages. Mistakes in them stop the node at start-up.
type Registry dispatch.Table

// Context describes the input that a handler is applying. It is valid only during the call.
type Context dispatch.Call

// Client returns the id of the client that sent the input.
func (c *Context) Client() uint32 { return (*dispatch.Call)(c).Client() }

// Time returns when the node received the input. It never decreases, and is the same in replay.
func (c *Context) Time() time.Time { return time.Unix(0, (*dispatch.Call)(c).TimeNs()).UTC() }

// Version returns the version of the behaviour that applies to the input. See [Versioned].
func (c *Context) Version() uint32 { return (*dispatch.Call)(c).Version() }

// Handle registers the handler of a request. The handler must neither change the request nor
// keep the pointer. If it returns an error, the client gets a rejection instead of the reply and
// the node goes on. Nothing is undone, so check a request before acting on it.
func Handle[Req, Rep Message](r *Registry, handler func(*Context, *Req) (Rep, error)) {
	HandleSince(r, 1, handler)
}

// HandleSince is Handle for a request that a later version has added. Until the switch to that, the
// node refuses it as unknown, since an older binary could not apply it.
func HandleSince[Req, Rep Message](r *Registry, version uint32, handler func(*Context, *Req) (Rep, error)) {
	var request Req
	var reply Rep
	table := (*dispatch.Table)(r)
	requestID, requestLayout := declare(table, request, wire.MaxRequestSize)
	replyID, replyLayout := declare(table, reply, wire.MaxReplySize)
	if requestLayout == nil || replyLayout == nil {
		return
	}
	run := func(c *dispatch.Call, request, reply []byte) (err error) {
		*layout.View[Rep](reply), err = handler((*Context)(c), layout.View[Req](request))
		return err
	}
	table.Add(requestID, &dispatch.Handler{Request: requestLayout, Reply: replyLayout, ReplyType: replyID, Since: version, Run: run})
}

func declare[M Message](t *dispatch.Table, message M, limit int) (uint16, *layout.Layout) {
	var id uint16
	if _, err := layout.Of[M](limit); err == nil { // Else M may be a pointer, and message nil.
		id = message.TypeID()
	}
	return id, dispatch.Declare[M](t, id, limit)
}

// Topic emits one type of event.
type Topic[E Message] struct {
	id     uint16
	layout *layout.Layout
}

// Publish registers an event, and returns the means to emit it.
func Publish[E Message](r *Registry) Topic[E] {
	var event E
	id, l := declare((*dispatch.Table)(r), event, wire.MaxEventSize)
	(*dispatch.Table)(r).AddEvent(id)
	return Topic[E]{id, l}
}

// Emit puts an event on the feed. A handler may emit any number.
func (t Topic[E]) Emit(c *Context, event E) {
	(*dispatch.Call)(c).Emit(t.id, t.layout, layout.Bytes(&event))
}

// Rejection is an error with a code that clients can act on. Declare each one once, as a
// variable, so that rejecting allocates nothing. Any other error reaches the client with code 0.
type Rejection struct {
	Code   uint16 // From 1 to 0xFEFF.
	Reason string // The client gets the first 110 bytes.
}

func (r *Rejection) Error() string { return r.Reason }
