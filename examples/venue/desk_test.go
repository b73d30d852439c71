package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/quickfixgo/enum"

	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/examples/venue/internal/trader"
	"github.com/spindle/spindle/examples/venue/internal/venuetest"
)

// desk is a trader that validates what it gets, and keeps its own books. It fails the test at the
// first report that does not follow from those before.
type desk struct {
	*trader.Trader
	t        *testing.T
	ctx      context.Context
	requests map[string]*request // By ClOrdID.
	waiting  int                 // The requests that have no answer yet.
	execIDs  map[string]bool
	fills    []trader.Report
}

type request struct {
	trader.Request
	order  *position
	answer *trader.Report
	late   bool // It follows a cancel of the same order, so it may be refused while that is pending.
}

// position is what the reports have said of an order. It has a quantity once it is accepted.
type position struct {
	id                    string // Its first ClOrdID.
	quantity, filled      int64
	cancelSent, cancelled bool
}

func (p *position) leaves() int64 {
	if p.cancelled {
		return 0
	}
	return max(p.quantity-p.filled, 0)
}

func openDesk(t *testing.T, v *local.Venue, compID string) *desk {
	t.Helper()
	ctx, cancel := context.WithTimeoutCause(t.Context(), 5*time.Minute, errors.New("the test has hung"))
	t.Cleanup(cancel)
	session, err := trader.Dial(ctx, trader.Options{
		Address: v.Config.Gateway.Listen, Venue: v.Config.Gateway.CompID,
		CompID: compID, Password: v.Passwords[compID], Dictionary: venuetest.Dictionary(t),
	})
	must(t, err)
	t.Cleanup(func() { must(t, session.Close()) })
	return &desk{Trader: session, t: t, ctx: ctx, requests: map[string]*request{}, execIDs: map[string]bool{}}
}

func (d *desk) send(r trader.Request) *request {
	sent := &request{Request: r}
	switch r := r.(type) {
	case trader.Order:
		d.requests[r.ClOrdID], sent.order = sent, &position{id: r.ClOrdID}
	case trader.Cancel:
		d.requests[r.ClOrdID], sent.order = sent, d.requests[r.OrigClOrdID].order
	case trader.Replace:
		d.requests[r.ClOrdID], sent.order = sent, d.requests[r.OrigClOrdID].order
	}
	_, cancels := r.(trader.Cancel)
	sent.late, sent.order.cancelSent = sent.order.cancelSent, sent.order.cancelSent || cancels
	d.waiting++
	must(d.t, d.Send(r))
	return sent
}

// place returns an order once it is accepted.
func (d *desk) place(o trader.Order) trader.Order {
	sent := d.send(o)
	if d.until(func() bool { return sent.answer != nil }); sent.answer.ExecType != enum.ExecType_NEW {
		d.t.Fatalf("%+v was answered with %+v", o, sent.answer)
	}
	return o
}

// until takes reports until a condition holds.
func (d *desk) until(holds func() bool) {
	for !holds() {
		r, err := d.Next(d.ctx)
		if err != nil {
			d.t.Fatalf("with %d requests unanswered, and %d fills: %v", d.waiting, len(d.fills), err)
		}
		if fault := d.book(&r); fault != "" {
			d.t.Fatalf("%s: %+v", fault, r)
		}
	}
}

// book returns what is wrong with a report, or nothing.
func (d *desk) book(r *trader.Report) string {
	sent := d.requests[r.ClOrdID]
	if sent == nil {
		return "a report on no request"
	}
	placed, isOrder := sent.Request.(trader.Order)
	if isAnswer := r.ExecType != enum.ExecType_TRADE && (r.ExecType != enum.ExecType_CANCELED || !placed.IOC); isAnswer {
		if sent.answer != nil {
			return "a second answer"
		}
		sent.answer = r
		d.waiting--
	}
	if r.CancelReject {
		if isOrder || sent.order.leaves() > 0 && !sent.late {
			return "a refusal to change an open order"
		}
		return ""
	}
	if d.execIDs[r.ExecID] {
		return "an ExecID for the second time"
	}
	d.execIDs[r.ExecID] = true
	if r.ExecType == enum.ExecType_TRADE {
		d.fills = append(d.fills, *r)
	}
	return sent.apply(r)
}

func (sent *request) apply(r *trader.Report) string {
	o := sent.order
	placed, isOrder := sent.Request.(trader.Order)
	replace, isReplace := sent.Request.(trader.Replace)
	switch {
	case r.ExecType == enum.ExecType_NEW && isOrder:
		o.quantity = placed.Quantity
	case r.ExecType == enum.ExecType_REJECTED && isOrder:
	case o.leaves() == 0:
		return "news of an order that is not open"
	case r.ExecType == enum.ExecType_TRADE && r.LastQty > 0 && r.LastQty <= o.leaves():
		o.filled += r.LastQty
	case r.ExecType == enum.ExecType_REPLACED && isReplace:
		o.quantity = replace.Quantity
	case r.ExecType == enum.ExecType_CANCELED && (!isReplace || replace.Quantity <= o.filled):
		o.cancelled = true
	default:
		return "a report that does not fit its request"
	}
	if r.CumQty != o.filled || r.LeavesQty != o.leaves() {
		return "CumQty or LeavesQty does not follow from the reports before"
	}
	return ""
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
