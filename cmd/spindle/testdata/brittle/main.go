// Brittle is a counter with a poison request. The name of its executable says which build it is.
package main

import (
	"encoding/binary"
	"io"
	"os"
	"path/filepath"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/cli"
)

// build is "old", which panics, "new", which is mended, or one that also mistakes a 7: "loud" in its
// reply, and "quiet" only in its state.
var build = filepath.Base(os.Args[0])

func main() { cli.Main(func() service.Service { return new(counter) }) }

type (
	// Add is the request.
	Add struct {
		Amount int32
		Poison bool
	}
	// Total is the reply, and the event.
	Total struct{ Value int64 }
)

func (Add) TypeID() uint16   { return 1 }
func (Total) TypeID() uint16 { return 2 }

type counter struct {
	totals service.Topic[Total]
	state  struct{ Total, Sevens int64 }
}

func (*counter) Name() string { return "brittle" }

func (c *counter) Register(r *service.Registry) {
	c.totals = service.Publish[Total](r)
	service.Handle(r, c.add)
}

func (c *counter) add(ctx *service.Context, a *Add) (Total, error) {
	c.state.Total += int64(a.Amount)
	c.totals.Emit(ctx, Total{c.state.Total})
	switch {
	case a.Poison && build == "old":
		panic("poisoned on request")
	case a.Amount == 7 && build == "loud":
		return Total{}, nil
	case a.Amount == 7 && build != "quiet":
		c.state.Sevens++
	}
	return Total{c.state.Total}, nil
}

func (c *counter) Snapshot(w io.Writer) error { return binary.Write(w, binary.LittleEndian, c.state) }
func (c *counter) Restore(r io.Reader) error  { return binary.Read(r, binary.LittleEndian, &c.state) }
