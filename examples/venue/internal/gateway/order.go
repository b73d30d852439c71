package gateway

import (
	"math/big"
	"slices"

	"github.com/quickfixgo/enum"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/store"
)

type state uint8

const (
	unconfirmed state = iota // The engine has not answered yet.
	open
	filled
	cancelled
	rejected
)

// order is an order as its trader has been told of it.
type order struct {
	id   int64
	born int64  // In Unix nanoseconds. An id may be used again on another day.
	name string // Its ClOrdID.
	// The instrument's entry, as it was when the order was placed.
	symbol, tick, shard string
	side                exchange.Side
	ioc                 bool
	price, quantity     int64
	filled              int64
	value               big.Int // The sum of each fill's quantity times its price in ticks.
	state               state

	instrument *instrument
	pending    []*request // Oldest first.
}

func (o *order) Fields(c *store.Coder) {
	for _, n := range [...]*int64{&o.id, &o.born, &o.price, &o.quantity, &o.filled} {
		store.Number(c, n)
	}
	value := string(o.value.Bytes())
	for _, text := range [...]*string{&o.name, &o.symbol, &o.tick, &o.shard, &value} {
		c.Text(text)
	}
	o.value.SetBytes([]byte(value))
	store.Number(c, &o.side)
	store.Number(c, &o.state)
	c.Flag(&o.ioc)
}

func (o *order) ended() bool { return o.state > open }

func (o *order) leaves() int64 {
	if o.ended() {
		return 0
	}
	return o.quantity - o.filled
}

func (o *order) status() enum.OrdStatus {
	if o.state == open && o.filled > 0 {
		return enum.OrdStatus_PARTIALLY_FILLED
	}
	return [...]enum.OrdStatus{
		unconfirmed: enum.OrdStatus_PENDING_NEW, open: enum.OrdStatus_NEW, filled: enum.OrdStatus_FILLED,
		cancelled: enum.OrdStatus_CANCELED, rejected: enum.OrdStatus_REJECTED,
	}[o.state]
}

// waitsFor returns the oldest pending request of a kind, or nil.
func (o *order) waitsFor(k kind) *request {
	if i := slices.IndexFunc(o.pending, func(r *request) bool { return r.kind == k }); i >= 0 {
		return o.pending[i]
	}
	return nil
}

// intended returns the price and quantity that the order has once its pending replacements are done.
func (o *order) intended() (price, quantity int64) {
	for _, r := range slices.Backward(o.pending) {
		if r.kind == replace {
			return r.price, r.quantity
		}
	}
	return o.price, o.quantity
}
