package gateway

import (
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/store"
	"github.com/spindle/spindle/netpath/client"
)

type kind uint8

const (
	place kind = iota
	replace
	cancel
)

// request is one for the engine. It is settled once its outcome has been reported: by its event
// if it was applied, and by its reply if it was rejected.
type request struct {
	kind   kind
	id     int64  // The order's.
	name   string // Its ClOrdID. A cancel on disconnect has none.
	former string // Its OrigClOrdID.
	// What the order is to have.
	price, quantity int64
	symbol          string
	side            exchange.Side
	ioc             bool
	// Of a replacement.
	change     int64
	losesPlace bool

	settled bool

	number              uint64 // In its link's session.
	received, committed time.Time
}

func (r *request) Fields(c *store.Coder) {
	for _, n := range [...]*int64{&r.id, &r.price, &r.quantity, &r.change} {
		store.Number(c, n)
	}
	for _, text := range [...]*string{&r.name, &r.former, &r.symbol} {
		c.Text(text)
	}
	store.Number(c, &r.kind)
	store.Number(c, &r.side)
	for _, flag := range [...]*bool{&r.ioc, &r.losesPlace, &r.settled} {
		c.Flag(flag)
	}
}

func (r *request) send(s *client.Session) (err error) {
	switch r.kind {
	case place:
		p := exchange.Place{ID: r.id, Price: r.price, Quantity: r.quantity, Side: r.side, IOC: r.ioc}
		copy(p.Instrument[:], r.symbol)
		_, err = client.Send(s, p)
	case replace:
		_, err = client.Send(s, exchange.Replace{ID: r.id, Price: r.price, Change: r.change})
	case cancel:
		_, err = client.Send(s, exchange.Cancel{ID: r.id})
	}
	return err
}
