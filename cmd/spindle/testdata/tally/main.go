// Command tally is a service for the tests of upgrades. Version 1 counts requests, and version 2
// counts each as a thousand. Builds differ by the linker's -X.
package main

import (
	"encoding/binary"
	"io"
	"os"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/cli"
)

var newest = "1"

type (
	count struct{ Careless bool }
	total struct{ Sum uint64 }
	tally struct{ total }
)

func (count) TypeID() uint16 { return 1 }
func (total) TypeID() uint16 { return 2 }

func (*tally) Name() string                  { return "tally" }
func (*tally) Versions() (uint32, uint32)    { return 1, uint32(newest[0] - '0') }
func (t *tally) Snapshot(to io.Writer) error { return binary.Write(to, binary.LittleEndian, t.Sum) }
func (t *tally) Restore(r io.Reader) error   { return binary.Read(r, binary.LittleEndian, &t.Sum) }

func (t *tally) Register(r *service.Registry) {
	service.Handle(r, func(c *service.Context, request *count) (total, error) {
		switch {
		case request.Careless && newest == "1": // What no service may do. The later build is mended.
			t.Sum += uint64(os.Getpid())
		case c.Version() == 1:
			t.Sum++
		default:
			t.Sum += 1000
		}
		return t.total, nil
	})
}

func main() { cli.Main(func() service.Service { return new(tally) }) }
