// Fickle is a counter that fails on request, for the tests of a booted machine.
package main

import (
	"encoding/binary"
	"io"
	"os"
	"time"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/cli"
)

// flavour is set by the linker. "broken" cannot start, and "mended" takes a poison input calmly.
var flavour string

func main() {
	if flavour == "broken" && os.Getpid() == 1 {
		panic("this build is broken")
	}
	cli.Main(func() service.Service { return new(counter) })
}

// Add is a request. Hang and Crash act only in a process that was there when they came, and so not
// in a replay.
type Add struct {
	Amount              int32
	Hang, Crash, Poison bool
}

// Total is the reply.
type Total struct{ Value int64 }

func (Add) TypeID() uint16   { return 1 }
func (Total) TypeID() uint16 { return 2 }

type counter struct{ total Total }

func (*counter) Name() string                   { return "fickle" }
func (c *counter) Register(r *service.Registry) { service.Handle(r, c.add) }

var started = time.Now()

func (c *counter) add(ctx *service.Context, a *Add) (Total, error) {
	switch live := ctx.Time().After(started); {
	case a.Hang && live:
		select {}
	case a.Crash && live:
		go panic("crashing on request")
		select {}
	case a.Poison && flavour != "mended":
		panic("poisoned on request")
	}
	c.total.Value += int64(a.Amount)
	return c.total, nil
}

func (c *counter) Snapshot(w io.Writer) error { return binary.Write(w, binary.LittleEndian, c.total) }
func (c *counter) Restore(r io.Reader) error  { return binary.Read(r, binary.LittleEndian, &c.total) }
