package main

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/quickfixgo/enum"

	"github.com/spindle/spindle/examples/venue/internal/price"
	"github.com/spindle/spindle/examples/venue/internal/trader"
)

const tradesHeader = "instrument,maker,taker,price,quantity\n"

// row is one line of an order file, for AAPL.
type row struct {
	action          string
	id              int64
	buy             bool
	price, quantity int64
}

func readFlow(t *testing.T, path string) (flow []row) {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	lines, err := csv.NewReader(strings.NewReader(string(text))).ReadAll()
	must(t, err)
	number := func(cell string) int64 {
		n, err := strconv.ParseInt(cmp.Or(cell, "0"), 10, 64)
		must(t, err)
		return n
	}
	for _, cells := range lines[1:] {
		flow = append(flow, row{cells[0], number(cells[1]), cells[3] == "buy", number(cells[4]), number(cells[5])})
	}
	return flow
}

// seededFlow keeps its books shallow. Some of its cancels and reductions come after a fill.
func seededFlow(seed uint64, count int) (flow []row) {
	random := rand.New(rand.NewPCG(seed, 0))
	var placed []int64
	for id := int64(1); len(flow) < count; id++ {
		r := row{"limit", id, random.IntN(2) == 0, 5_870_000 + 100*random.Int64N(20), 1 + random.Int64N(200)}
		switch choice := random.IntN(100); {
		case choice < 10:
			r.action = "ioc"
		case choice < 55 || len(placed) < 100:
			placed = append(placed, id)
		case choice < 65:
			r = row{action: "reduce", id: placed[random.IntN(len(placed))], quantity: 1 + random.Int64N(60)}
		default:
			i := random.IntN(len(placed))
			r = row{action: "cancel", id: placed[i]}
			placed = slices.Delete(placed, i, i+1)
		}
		flow = append(flow, r)
	}
	return flow
}

// match returns the trades of a flow, as a file. It shares nothing with the engine.
func match(flow []row) string {
	var trades strings.Builder
	trades.WriteString(tradesHeader)
	var book []*row // Oldest first.
	for _, r := range flow {
		if r.action == "limit" || r.action == "ioc" {
			for maker := best(book, r); maker != nil && r.quantity > 0; maker = best(book, r) {
				quantity := min(maker.quantity, r.quantity)
				maker.quantity -= quantity
				r.quantity -= quantity
				fmt.Fprintf(&trades, "AAPL,%d,%d,%d,%d\n", maker.id, r.id, maker.price, quantity)
			}
			book = append(book, &r)
		} else if i := slices.IndexFunc(book, func(o *row) bool { return o.id == r.id }); i >= 0 {
			book[i].quantity -= cmp.Or(r.quantity, book[i].quantity) // A cancel has none, and takes all.
		}
		book = slices.DeleteFunc(book, func(o *row) bool { return o.quantity <= 0 || o.action == "ioc" })
	}
	return trades.String()
}

func best(book []*row, taker row) (maker *row) {
	sign := int64(-1)
	if taker.buy {
		sign = 1
	}
	for _, o := range book {
		if o.buy != taker.buy && o.quantity > 0 && sign*o.price <= sign*taker.price && (maker == nil || sign*o.price < sign*maker.price) {
			maker = o
		}
	}
	return maker
}

// requestsOf turns a flow into FIX. It needs no report for that, so the requests can be pipelined.
func requestsOf(flow []row, tick price.Tick) (requests []trader.Request) {
	orders := map[int64]trader.Order{} // Each with its latest ClOrdID and quantity.
	for i, r := range flow {
		o := orders[r.id]
		previous := o.ClOrdID
		o.ClOrdID = fmt.Sprint(r.action, "-", i)
		switch {
		case r.action == "limit" || r.action == "ioc":
			o = trader.Order{
				ClOrdID: strconv.FormatInt(r.id, 10), Symbol: "AAPL", Side: enum.Side_SELL,
				Price: tick.Format(r.price), Quantity: r.quantity, IOC: r.action == "ioc",
			}
			if r.buy {
				o.Side = enum.Side_BUY
			}
			requests = append(requests, o)
		case r.action == "reduce" && r.quantity < o.Quantity:
			o.Quantity -= r.quantity
			requests = append(requests, trader.Replace{ClOrdID: o.ClOrdID, OrigClOrdID: previous, Symbol: o.Symbol, Side: o.Side, Price: o.Price, Quantity: o.Quantity})
		default: // FIX has no order of nothing, so a reduction by everything is a cancel too.
			requests = append(requests, trader.Cancel{ClOrdID: o.ClOrdID, OrigClOrdID: previous, Symbol: o.Symbol, Side: o.Side})
			continue
		}
		orders[r.id] = o
	}
	return requests
}
