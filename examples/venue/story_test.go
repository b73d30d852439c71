package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/quickfixgo/enum"

	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/examples/venue/internal/price"
	"github.com/spindle/spindle/examples/venue/internal/trader"
	"github.com/spindle/spindle/examples/venue/internal/venuetest"
)

func TestEveryTradeLandsOnceThoughEachPartIsKilled(t *testing.T) {
	venuetest.Slow(t)
	haveData := false
	t.Run("aapl", func(t *testing.T) {
		flow := readFlow(t, venuetest.OutsideData(t, "orders/aapl-orders.csv"))
		trades, err := os.ReadFile(venuetest.OutsideData(t, "orders/aapl-trades.csv"))
		must(t, err)
		haveData = true
		sameTrades(t, "the seeded flow's matcher", match(flow), string(trades))
		tradeThroughKills(t, flow, string(trades))
	})
	t.Run("seeded", func(t *testing.T) {
		if haveData {
			t.Skip("the AAPL hour has told this story")
		}
		flow := seededFlow(1, 40_000)
		tradeThroughKills(t, flow, match(flow))
	})
}

// window is how many requests are in flight.
const window = 2000

func tradeThroughKills(t *testing.T, flow []row, trades string) {
	aapl := venuetest.Instrument(t, "AAPL", "0.0001", "a")
	v := venuetest.Start(t, local.Options{Instruments: []config.Instrument{aapl}, Traders: []string{"ANA"}, Database: true, Patient: true})
	d, rest := openDesk(t, v, "ANA"), requestsOf(flow, aapl.Tick)
	send := func(count, inFlight int) (last *request) {
		for _, r := range rest[:count] {
			d.until(func() bool { return d.waiting < inFlight })
			last = d.send(r)
		}
		rest = rest[count:]
		return last
	}
	primary, err := v.Shards[0].Primary(d.ctx)
	must(t, err)
	stretch := len(flow) / 10
	for _, victim := range []*local.Process{primary, v.Gateway, v.Reporter, v.Postgres} {
		send(stretch, window)
		last, killed := send(window, 2*window), time.Now()
		victim.Kill()
		if victim == v.Gateway {
			send(window, 3*window) // The session keeps these for it.
		} else {
			send(stretch/2, window) // Trading goes on without any of the others.
			d.until(func() bool { return d.waiting == 0 })
		}
		must(t, victim.Start(d.ctx))
		if d.until(func() bool { return last.answer != nil }); last.answer.Arrived.Before(killed) {
			t.Errorf("nothing was in flight when %s was killed", victim.Name)
		}
	}
	send(len(rest), window)
	sameTrades(t, "PostgreSQL", tradesInDatabase(d, v, aapl), trades)
	if d.waiting != 0 || d.Logons() < 2 {
		t.Errorf("%d requests have no answer, after %d logons", d.waiting, d.Logons())
	}
	for _, r := range d.requests {
		if o, ok := r.Request.(trader.Order); ok && (r.order.quantity == 0 || o.IOC && r.order.leaves() > 0) {
			t.Fatalf("%+v was refused, or is an IOC and still open; its answer is %+v", o, r.answer)
		}
	}
	sameTrades(t, "the trader's fills", tradesInFills(d, aapl.Tick), trades)
	must(t, v.Shards[0].Settle(d.ctx))
}

// tradesInDatabase first places an order that cannot trade, in each instrument. Once those are answered
// and in the database, every earlier report has come, and every earlier row.
func tradesInDatabase(d *desk, v *local.Venue, instruments ...config.Instrument) string {
	db, err := pgx.Connect(d.ctx, v.Config.Reporter.Database)
	must(d.t, err)
	defer db.Close(d.ctx)
	for _, i := range instruments {
		id := int64(1<<40 + len(d.requests))
		d.place(trader.Order{ClOrdID: strconv.FormatInt(id, 10), Symbol: i.Symbol.String(), Side: enum.Side_BUY, Price: i.Tick.Format(1), Quantity: 1})
		venuetest.Await(d.t, "the reporter", func() (there bool) {
			must(d.t, db.QueryRow(d.ctx, "select exists (select from order_history where client = 1 and order_id = $1)", id).Scan(&there))
			return there
		})
	}
	var file strings.Builder
	_, err = db.PgConn().CopyTo(d.ctx, &file,
		"copy (select instrument, maker, taker, price_ticks as price, quantity from trades order by shard, event) to stdout with (format csv, header)")
	must(d.t, err)
	return file.String()
}

// tradesInFills pairs the fills of a desk that was on both sides of every trade.
func tradesInFills(d *desk, tick price.Tick) string {
	var trades strings.Builder
	trades.WriteString(tradesHeader)
	unpaired := map[string]trader.Report{}
	for _, taker := range d.fills {
		maker, ok := unpaired[taker.SecondaryExecID]
		if !ok {
			unpaired[taker.SecondaryExecID] = taker
			continue
		}
		delete(unpaired, taker.SecondaryExecID)
		if taker.LastLiquidityInd == enum.LastLiquidityInd_ADDED_LIQUIDITY {
			maker, taker = taker, maker
		}
		if maker.Side == taker.Side || maker.LastLiquidityInd == taker.LastLiquidityInd || maker.LastPx != taker.LastPx || maker.LastQty != taker.LastQty {
			d.t.Fatalf("the fills of a trade do not agree:\n%+v\n%+v", maker, taker)
		}
		ticks, err := tick.Ticks(maker.LastPx)
		must(d.t, err)
		fmt.Fprintf(&trades, "%s,%s,%s,%d,%d\n", maker.Symbol, d.requests[maker.ClOrdID].order.id, d.requests[taker.ClOrdID].order.id, ticks, maker.LastQty)
	}
	if len(unpaired) > 0 {
		d.t.Errorf("%d trades have only one fill", len(unpaired))
	}
	return trades.String()
}

func sameTrades(t *testing.T, where, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	gotLines, wantLines := strings.Split(got+"the end", "\n"), strings.Split(want+"the end", "\n")
	i := 0
	for gotLines[i] == wantLines[i] {
		i++
	}
	t.Errorf("%s: %d trades, want %d; line %d is %q, want %q", where, len(gotLines)-2, len(wantLines)-2, i+1, gotLines[i], wantLines[i])
}
