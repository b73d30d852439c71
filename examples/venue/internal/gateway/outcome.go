package gateway

import (
	"math/big"
	"strconv"
	"time"

	"github.com/quickfixgo/enum"
	"github.com/quickfixgo/quickfix"
	"github.com/quickfixgo/tag"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/store"
	"github.com/spindle/spindle/netpath/client"
)

// The steps here run from a desk's inbox. Every request that the engine applies causes an event, and
// that settles the order's oldest pending request of its kind. An older one of that kind cannot have
// been rejected instead: see checkChange.

// conclude stores a change to an order together with its report.
func (l *link) conclude(o *order, settled *request, report *quickfix.Message) {
	b := l.desk.gateway.store.Batch()
	if settled != nil {
		l.settle(b, o, settled)
	}
	l.desk.save(b, o)
	l.save(b)
	l.desk.session.Report(b, report)
}

// news moves the link past a place in the feed, and returns the order that it is about. That is nil
// if the trader was told before a restart, or if the order was not placed through this gateway.
func (l *link) news(place uint64, id int64) *order {
	if place < l.next {
		return nil
	}
	l.next = place + 1
	if o := l.desk.orders[id]; o != nil && l.desk.linkOf(o) == l {
		return o
	}
	return nil
}

func (l *link) accepted(o *order, published time.Time) {
	r := o.waitsFor(place)
	if r == nil { // This is the second half of a replacement.
		return
	}
	o.state = open
	l.conclude(o, r, l.desk.execution(o, enum.ExecType_NEW))
	if trace := l.desk.gateway.Trace; trace != nil {
		trace(Passage{r.name, r.received, r.committed, published, time.Now()})
	}
}

func (l *link) traded(o *order, t *exchange.Trade, event uint64, left int64, liquidity enum.LastLiquidityInd) {
	if o.state != open {
		return
	}
	o.filled += t.Quantity
	o.value.Add(&o.value, new(big.Int).Mul(big.NewInt(t.Price), big.NewInt(t.Quantity)))
	if left == 0 {
		o.state = filled
	}
	report := l.desk.execution(o, enum.ExecType_TRADE)
	report.Body.SetString(tag.LastQty, number(t.Quantity)).SetString(tag.LastPx, o.instrument.Tick.Format(t.Price)).
		SetString(tag.LastLiquidityInd, string(liquidity)).SetString(tag.SecondaryExecID, l.shard.Name+"-"+strconv.FormatUint(event, 10))
	l.conclude(o, nil, report)
}

func (l *link) replaced(o *order, ends bool) {
	r := o.waitsFor(replace)
	if r == nil {
		if ends {
			l.cancelled(o, nil, "cancelled outside this session")
		}
		return
	}
	o.price, o.quantity = r.price, max(r.quantity, o.filled)
	if ends {
		o.state = filled
	}
	l.conclude(o, r, l.desk.answer(o, r, enum.ExecType_REPLACED))
}

func (l *link) ended(o *order, why exchange.Reason) {
	switch why {
	case exchange.ByReplace, exchange.ByReduce:
		l.replaced(o, why == exchange.ByReduce)
	case exchange.ByCancel:
		if r := o.waitsFor(cancel); r != nil {
			l.cancelled(o, r, "cancelled on disconnect")
		} else {
			l.cancelled(o, nil, "cancelled outside this session")
		}
	case exchange.ByIOC:
		l.cancelled(o, nil, "the rest of an immediate-or-cancel order")
	case exchange.BySelfTrade:
		l.cancelled(o, nil, "cancelled to prevent a self-trade")
	default:
		l.cancelled(o, nil, "cancelled by the operator")
	}
}

// cancelled gives the text only if the trader did not ask for it by name.
func (l *link) cancelled(o *order, r *request, text string) {
	if r == nil && o.state != open {
		return
	}
	if o.state = cancelled; r != nil && r.name != "" {
		l.conclude(o, r, l.desk.answer(o, r, enum.ExecType_CANCELED))
		return
	}
	report := l.desk.execution(o, enum.ExecType_CANCELED)
	report.Body.SetString(tag.Text, text)
	l.conclude(o, r, report)
}

func refusalOf(e *client.RejectedError) *refusal {
	switch e.Code {
	case exchange.CodeUnknownOrder:
		return tooLate
	case exchange.CodeHalted:
		return &refusal{enum.OrdRejReason_EXCHANGE_CLOSED, enum.CxlRejReason_BROKER, e.Reason}
	case exchange.CodeOutsideBand, exchange.CodeFull:
		return &refusal{enum.OrdRejReason_ORDER_EXCEEDS_LIMIT, enum.CxlRejReason_BROKER, e.Reason}
	case exchange.CodeDuplicateOrder:
		return refuse(enum.OrdRejReason_DUPLICATE_ORDER, e.Reason)
	}
	return refuse(enum.OrdRejReason_OTHER, e.Reason)
}

func (l *link) rejected(r *request, why *refusal) {
	switch o := l.desk.orders[r.id]; {
	case r.kind == place:
		o.state = rejected
		l.conclude(o, r, explained(l.desk.execution(o, enum.ExecType_REJECTED), why))
	case r.name != "":
		l.conclude(o, r, l.desk.cancelReject(o, r, why))
	default: // A cancel on disconnect came too late, which the trader need not hear.
		l.change(func(b *store.Batch) {
			l.settle(b, o, r)
			l.desk.save(b, o)
		})
	}
}

// abandon gives up on all that the trader has at a shard, so that the link can start afresh.
func (l *link) abandon() {
	const text = "the shard's history was lost: ask the operator what was traded"
	for len(l.queue) > 0 {
		l.rejected(l.queue[0], refuse(enum.OrdRejReason_OTHER, text))
	}
	for _, o := range l.desk.oldestFirst() {
		if l.desk.linkOf(o) == l {
			l.cancelled(o, nil, text)
		}
	}
	l.change(func(*store.Batch) { l.position, l.unsent = position{first: 1}, nil })
}
