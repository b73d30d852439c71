package main

import (
	"io"
	"math"
	"time"

	"github.com/spindle/spindle/appliance/service"
)

// Add is a request: it is journaled, and then changes the total.
type Add struct{ Amount int32 }

// ResetIn is a request to make the total zero later. It replaces any earlier one.
type ResetIn struct{ Seconds uint32 }

// Get is a query: it only reads.
type Get struct{}

// Total is the reply to each of those, and the event that subscribers get at each change.
type Total struct {
	Value int64
}

// reset is a timer.
type reset struct{}

// Journals and clients know a message by its id, so an id never changes.
func (Add) TypeID() uint16     { return 1 }
func (ResetIn) TypeID() uint16 { return 2 }
func (Get) TypeID() uint16     { return 3 }
func (Total) TypeID() uint16   { return 4 }
func (reset) TypeID() uint16   { return 5 }

var errRange = &service.Rejection{Code: 1, Reason: "the total would be negative, or too large"}

// counter is a durable total. What its handlers do depends on it and their input alone: never on
// time.Now, random numbers, I/O or the order of a map.
type counter struct {
	value int64

	changes service.Topic[Total]
	resets  service.Timer[reset]
}

func newCounter() service.Service { return new(counter) }

// Name marks the journal as this service's, so it never changes either.
func (*counter) Name() string { return "counter" }

func (c *counter) Register(r *service.Registry) {
	service.Handle(r, c.add)
	service.Handle(r, c.resetIn)
	service.Query(r, c.get)
	c.changes = service.Publish[Total](r)
	c.resets = service.OnTimer(r, c.reset)
}

func (c *counter) total() Total {
	return Total{Value: c.value}
}

// add checks before it acts, because an error undoes nothing.
func (c *counter) add(ctx *service.Context, a *Add) (Total, error) {
	amount := int64(a.Amount)
	if amount < -c.value || amount > math.MaxInt64-c.value {
		return Total{}, errRange
	}
	c.value += amount
	c.changes.Emit(ctx, c.total())
	return c.total(), nil
}

func (c *counter) resetIn(ctx *service.Context, r *ResetIn) (Total, error) {
	return c.total(), c.resets.Set(ctx, reset{}, ctx.Time().Add(time.Duration(r.Seconds)*time.Second))
}

func (c *counter) reset(ctx *service.Context, _ *reset) {
	c.value = 0
	c.changes.Emit(ctx, c.total())
}

func (c *counter) get(*service.Context, *Get) (Total, error) { return c.total(), nil }

// Snapshot writes the whole state. The node itself saves the pending timers.
func (c *counter) Snapshot(w io.Writer) error {
	return service.Save(w, &c.value)
}

// Restore reads what Snapshot wrote, in the same order.
func (c *counter) Restore(r io.Reader) error {
	return service.Load(r, &c.value)
}
