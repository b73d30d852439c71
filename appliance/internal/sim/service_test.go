package sim

import (
	encoding "encoding/binary"
	"io"
	"math/rand/v2"

	"github.com/spindle/spindle/appliance/service"
)

// binary is a build of the service.
type binary struct {
	oldest, newest uint32
	flaw           uint64 // Unless it is 0, the build is not deterministic: this gets into its state.
}

// chain hashes every request into its state, so that one hash stands for a whole history.
type chain struct {
	*process
	binary
	ids    []uint64
	hash   uint64
	timeNs int64
	linked service.Topic[link]
}

type put struct {
	ID      uint64
	Padding [200]byte
}

// link is the place of a request in the chain. It is the reply, and the event.
type link struct{ Count, ID, Hash uint64 }
type linked link

func (put) TypeID() uint16    { return 1 }
func (linked) TypeID() uint16 { return 2 }
func (link) TypeID() uint16   { return 3 }

func (*chain) Name() string                        { return "chain" }
func (c *chain) Versions() (oldest, newest uint32) { return c.oldest, c.binary.newest }

func (c *chain) Register(r *service.Registry) {
	c.linked = service.Publish[link](r)
	service.Handle(r, func(ctx *service.Context, p *put) (linked, error) {
		if ctx.Time().UnixNano() < c.timeNs {
			c.failf("time goes back on %s", c.name)
		}
		c.ids, c.timeNs = append(c.ids, p.ID), ctx.Time().UnixNano()
		c.hash = (c.hash^p.ID^uint64(c.timeNs)^c.flaw)*0x9E3779B97F4A7C15 + uint64(ctx.Version())
		l := link{uint64(len(c.ids)), p.ID, c.hash}
		if c.flaw == 0 {
			c.applied(c.process, l, c.ids)
		}
		c.linked.Emit(ctx, l)
		return linked(l), nil
	})
}

func (c *chain) Snapshot(w io.Writer) error {
	ballast := make([]byte, c.ballast)
	_, _ = rand.NewChaCha8([32]byte{}).Read(ballast) // So that it does not compress. It never fails.
	words := append([]uint64{c.hash, uint64(c.timeNs), uint64(len(c.ids))}, c.ids...)
	if err := encoding.Write(w, encoding.LittleEndian, words); err != nil {
		return err
	}
	_, err := w.Write(ballast)
	return err
}

func (c *chain) Restore(r io.Reader) error {
	var head [3]uint64
	if err := encoding.Read(r, encoding.LittleEndian, &head); err != nil {
		return err
	}
	c.hash, c.timeNs, c.ids = head[0], int64(head[1]), make([]uint64, head[2])
	return encoding.Read(r, encoding.LittleEndian, c.ids)
}
