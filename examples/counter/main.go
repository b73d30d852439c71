// Counter is the smallest service: a durable total that never goes below zero.
package main

import (
	"encoding/binary"
	"io"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/cli"
)

func main() { cli.Main(newCounter) }

// Add is a request.
type Add struct{ Amount int32 }

// Total is the reply, and also the event that subscribers see.
type Total struct{ Value int64 }

func (Add) TypeID() uint16   { return 1 }
func (Total) TypeID() uint16 { return 2 }

var errNegative = &service.Rejection{Code: 1, Reason: "the total would be negative"}

type counter struct {
	total   Total
	changes service.Topic[Total]
}

func newCounter() service.Service { return new(counter) }

func (*counter) Name() string { return "counter" }

func (c *counter) Register(r *service.Registry) {
	service.Handle(r, c.add)
	c.changes = service.Publish[Total](r)
}

func (c *counter) add(ctx *service.Context, a *Add) (Total, error) {
	if c.total.Value+int64(a.Amount) < 0 {
		return Total{}, errNegative
	}
	c.total.Value += int64(a.Amount)
	c.changes.Emit(ctx, c.total)
	return c.total, nil
}

func (c *counter) Snapshot(w io.Writer) error { return binary.Write(w, binary.LittleEndian, c.total) }
func (c *counter) Restore(r io.Reader) error  { return binary.Read(r, binary.LittleEndian, &c.total) }
