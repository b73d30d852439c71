package gateway

import (
	"fmt"
	"strconv"
	"time"

	"github.com/quickfixgo/enum"
	"github.com/quickfixgo/quickfix"

	"github.com/spindle/spindle/examples/venue/internal/price"
	"github.com/spindle/spindle/examples/venue/internal/store"
)

// firstOwnID is the first order id that the gateway makes up. Those below are ClOrdIDs.
const firstOwnID = 1 << 62

// refusal says why a request fails, with the code for a new order and that for a change.
type refusal struct {
	order  enum.OrdRejReason
	change enum.CxlRejReason
	text   string
}

func refuse(order enum.OrdRejReason, text string) *refusal {
	return &refusal{order, enum.CxlRejReason_OTHER, text}
}

func refuseChange(change enum.CxlRejReason, text string) *refusal {
	return &refusal{enum.OrdRejReason_OTHER, change, text}
}

var (
	nameUsed = &refusal{enum.OrdRejReason_DUPLICATE_ORDER, enum.CxlRejReason_DUPLICATE_CLORDID, "this ClOrdID has been used: give each request a new one"}
	tooLate  = refuseChange(enum.CxlRejReason_TOO_LATE_TO_CANCEL, "the order has ended")
)

// Receive either queues a request for the engine, or answers at once.
func (d *desk) Receive(m *quickfix.Message) quickfix.MessageRejectError {
	t, err := readTicket(m)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	b := d.gateway.store.Batch()
	d.session.Take(b, d.admit(b, m, t))
	return nil
}

// admit returns the answer, or nil if the engine will give it.
func (d *desk) admit(b *store.Batch, m *quickfix.Message, t ticket) *quickfix.Message {
	o, used := d.find(t.name, t.resent)
	r := &request{kind: t.kind, name: t.name, former: t.former, received: time.Now()}
	why := nameUsed
	switch {
	case used && t.resent && o != nil:
		return named(d.execution(o, enum.ExecType_ORDER_STATUS), t.name)
	case used && t.kind != place:
		o, _ = d.find(t.former, true)
	case t.kind != place:
		o, _ = d.find(t.former, true)
		why = d.checkChange(o, t, r)
	case !used:
		o, why = d.newOrder(t, r)
	}
	if why == nil {
		d.claim(b, t.name, o)
		d.linkOf(o).enqueue(b, o, r)
		return nil
	}
	if !used {
		d.claim(b, t.name, nil)
	}
	if t.kind != place {
		return d.cancelReject(o, r, why)
	}
	if o != nil { // FIX has the refusal of a duplicate show the first order's state.
		return explained(named(d.execution(o, enum.ExecType_REJECTED), t.name), why)
	}
	return explained(mirror(m, enum.ExecType_REJECTED, enum.OrdStatus_REJECTED), why)
}

func (d *desk) newOrder(t ticket, r *request) (*order, *refusal) {
	i := d.gateway.instruments[t.symbol]
	switch {
	case i == nil:
		return nil, refuse(enum.OrdRejReason_UNKNOWN_SYMBOL, "the venue does not trade this Symbol")
	case t.side == 0:
		return nil, refuse(enum.OrdRejReason_UNSUPPORTED_ORDER_CHARACTERISTIC, "Side must be 1, buy, or 2, sell")
	}
	if why := r.readTerms(t, i); why != nil {
		return nil, why
	}
	if why := d.links[i.shard].checkRoom(true); why != nil {
		return nil, why
	}
	r.symbol, r.side = i.symbol, t.side
	born := r.received.UnixNano()
	return &order{
		id: d.freeID(t.name, born), born: born, name: t.name, symbol: i.symbol, tick: i.tick, shard: i.Shard,
		side: t.side, ioc: r.ioc, price: r.price, quantity: r.quantity, instrument: i,
	}, nil
}

// freeID prefers the ClOrdID itself, so that the feed and the database show the trader's own number.
func (d *desk) freeID(name string, born int64) int64 {
	id, err := strconv.ParseInt(name, 10, 64)
	if err == nil && name[0] >= '1' && id < firstOwnID && d.orders[id] == nil {
		return id
	}
	for id = firstOwnID + born; d.orders[id] != nil; {
		id++
	}
	return id
}

func (r *request) readTerms(t ticket, i *instrument) *refusal {
	r.ioc = t.timeInForce == enum.TimeInForce_IMMEDIATE_OR_CANCEL
	switch {
	case t.orderType != enum.OrdType_LIMIT:
		return refuse(enum.OrdRejReason_UNSUPPORTED_ORDER_CHARACTERISTIC, "OrdType must be 2, limit")
	case !r.ioc && t.timeInForce != "" && t.timeInForce != enum.TimeInForce_DAY:
		return refuse(enum.OrdRejReason_UNSUPPORTED_ORDER_CHARACTERISTIC, "TimeInForce must be 0, day, or 3, immediate or cancel")
	case t.unsupported != "":
		return refuse(enum.OrdRejReason_UNSUPPORTED_ORDER_CHARACTERISTIC, t.unsupported+" is not supported: leave it out")
	}
	var err error
	if r.quantity, err = price.One.Ticks(t.quantity); err != nil {
		return refuse(enum.OrdRejReason_INCORRECT_QUANTITY, fmt.Sprintf("OrderQty: %v", err))
	}
	if r.price, err = i.Tick.Ticks(t.price); err != nil {
		return refuse(enum.OrdRejReason_OTHER, fmt.Sprintf("Price: %v", err))
	}
	return nil
}

func (d *desk) checkChange(o *order, t ticket, r *request) *refusal {
	switch {
	case o == nil:
		return refuseChange(enum.CxlRejReason_UNKNOWN_ORDER, "you have no order with this OrigClOrdID")
	case o.ended():
		return tooLate
	case t.symbol != o.symbol || t.side != o.side:
		return refuseChange(enum.CxlRejReason_OTHER, "Symbol and Side must be those of the order")
	case o.waitsFor(cancel) != nil:
		return refuseChange(enum.CxlRejReason_ORDER_ALREADY_IN_PENDING_CANCEL_OR_PENDING_REPLACE_STATUS, "the order is being cancelled")
	case t.kind == cancel:
		return nil // An order has only one, so they need no limit.
	}
	if why := r.readTerms(t, o.instrument); why != nil {
		return why
	}
	if r.ioc != o.ioc {
		return refuseChange(enum.CxlRejReason_OTHER, "TimeInForce must be that of the order")
	}
	// The engine gets a difference. It may refuse one that loses its place, so nothing can build on that.
	for _, earlier := range o.pending {
		if earlier.losesPlace {
			return refuseChange(enum.CxlRejReason_ORDER_ALREADY_IN_PENDING_CANCEL_OR_PENDING_REPLACE_STATUS,
				"a new price or a larger quantity is pending: wait for its answer")
		}
	}
	price, quantity := o.intended()
	r.change = r.quantity - quantity
	r.losesPlace = r.price != price || r.change > 0
	return d.linkOf(o).checkRoom(r.losesPlace)
}
