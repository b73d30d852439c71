package main

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/quickfixgo/enum"

	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/examples/venue/internal/trader"
	"github.com/spindle/spindle/examples/venue/internal/venuetest"
)

func TestOneShardTradesWhileTheOtherIsStopped(t *testing.T) {
	live, stopped := venuetest.Instrument(t, "AAPL", "0.01", "a"), venuetest.Instrument(t, "MSFT", "0.01", "b")
	v := venuetest.Start(t, local.Options{
		Shards: 2, Instruments: []config.Instrument{live, stopped}, Traders: []string{"ANA"},
		Database: true, Patient: true, Patience: time.Second,
	})
	d, id := openDesk(t, v, "ANA"), 0
	order := func(symbol string, side enum.Side, quantity int64) trader.Order {
		id++
		return trader.Order{ClOrdID: strconv.Itoa(id), Symbol: symbol, Side: side, Price: "10.00", Quantity: quantity}
	}
	want := map[string]string{} // The trades, by symbol.
	expect := func(maker, taker trader.Order) {
		want[maker.Symbol] += fmt.Sprintf("%s,%s,%s,1000,1\n", maker.Symbol, maker.ClOrdID, taker.ClOrdID)
	}
	offerA, offerB := d.place(order("AAPL", enum.Side_SELL, 1_000_000)), d.place(order("MSFT", enum.Side_SELL, 1_000_000))

	must(t, v.Shards[1].Stop())
	// Its orders wait until the gateway's patience is over, and the next is rejected. The other shard trades all along.
	var waiting []*request
	for {
		o := order("MSFT", enum.Side_BUY, 1)
		sent := d.send(o)
		expect(offerA, d.place(order("AAPL", enum.Side_BUY, 1)))
		if sent.answer != nil {
			if sent.answer.ExecType != enum.ExecType_REJECTED || sent.answer.Text == "" || len(waiting) == 0 {
				t.Fatalf("after %d orders that wait for the stopped shard: %+v", len(waiting), sent.answer)
			}
			break
		}
		waiting = append(waiting, sent)
		expect(offerB, o)
	}
	cancel := d.send(trader.Cancel{ClOrdID: "cancel", OrigClOrdID: offerB.ClOrdID, Symbol: "MSFT", Side: offerB.Side})
	expect(offerA, d.place(order("AAPL", enum.Side_BUY, 1)))
	sameTrades(t, "PostgreSQL, with a shard stopped", tradesInDatabase(d, v, live), tradesHeader+want["AAPL"])
	if d.waiting != len(waiting)+1 {
		t.Fatalf("%d requests wait, want %d orders and the cancel", d.waiting, len(waiting))
	}

	for _, node := range v.Shards[1].Nodes {
		must(t, node.Start(d.ctx))
	}
	d.until(func() bool { return d.waiting == 0 })
	if got := cancel.answer; got.ExecType != enum.ExecType_CANCELED || got.CumQty != int64(len(waiting)) {
		t.Errorf("after %d orders for 1, the offer's cancel was answered with %+v", len(waiting), got)
	}
	all := tradesHeader + want["AAPL"] + want["MSFT"]
	sameTrades(t, "PostgreSQL", tradesInDatabase(d, v, live, stopped), all)
	sameTrades(t, "the trader's fills", tradesInFills(d, live.Tick), all)
}
