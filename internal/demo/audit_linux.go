package demo

import (
	"context"
	"fmt"

	"github.com/spindle/spindle/appliance"
	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/internal/orders"
	"github.com/spindle/spindle/journal"
	"github.com/spindle/spindle/netpath/client"
	"github.com/spindle/spindle/netpath/wire"
)

// audit looks in the journal for each order that was acknowledged, and then checks that a replay
// makes the trades that the client was told of.
func (r *Result) audit(ctx context.Context, dir string, sent orders.Source) error {
	a := auditor{sent: sent, acknowledged: uint64(r.Acknowledged)}
	if err := journal.Read(dir, a.check); err != nil {
		return err
	}
	if r.Lost, r.Duplicated = r.Acknowledged-a.found, a.duplicated; r.Lost > 0 || r.Duplicated > 0 {
		return nil
	}
	digests, err := appliance.Replay(ctx, dir, exchange.New, 0)
	if err == nil && digests.Events != uint64(r.Trades) {
		err = fmt.Errorf("the client was told of %d trades, but the journal makes %d", r.Trades, digests.Events)
	}
	return err
}

type auditor struct {
	sent              orders.Source
	acknowledged      uint64
	number            uint64 // Of the last order that was looked for.
	found, duplicated int
}

func (a *auditor) check(r *journal.Record) (err error) {
	if r.Type > wire.MaxType || r.Number > a.acknowledged {
		return nil
	}
	if r.Number <= a.number {
		a.duplicated++
		return nil
	}
	var order orders.Order
	for ; a.number < r.Number && err == nil; a.number++ {
		order, err = a.sent.Next()
	}
	if requests(client.Payload{Type: r.Type, Bytes: r.Payload()}, &order) {
		a.found++
	}
	return err
}

func requests(p client.Payload, o *orders.Order) bool {
	switch o.Action {
	case orders.Reduce:
		return equal(p, exchange.Reduce{ID: o.ID, Quantity: o.Quantity})
	case orders.Cancel:
		return equal(p, exchange.Cancel{ID: o.ID})
	}
	return equal(p, o.Place())
}

func equal[M interface {
	client.Message
	comparable
}](p client.Payload, want M) bool {
	got, err := client.Decode[M](p)
	return err == nil && got == want
}
