// Package reference is the exchange written as plainly as possible, for tests to compare with.
package reference

import (
	"slices"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/internal/orders"
)

// Book holds open orders in maps, with each side's prices in a sorted slice.
type Book struct {
	open  map[owned]*resting
	sides map[sideOf]*side
}

type owned struct {
	client uint32
	id     int64
}

type sideOf struct {
	instrument exchange.Instrument
	side       exchange.Side
}

type resting struct {
	owned
	side            *side
	price, quantity int64
}

type side struct {
	prices []int64 // Ascending.
	queues map[int64][]*resting
}

// Outcome is what one order does.
type Outcome struct {
	Rejected bool
	Ack      exchange.Ack
	Trades   []exchange.Trade
}

// New returns an empty book.
func New() *Book { return &Book{open: map[owned]*resting{}, sides: map[sideOf]*side{}} }

// Open returns the number of open orders.
func (b *Book) Open() int { return len(b.open) }

// Apply applies a well-formed order.
func (b *Book) Apply(client uint32, o orders.Order) Outcome {
	existing := b.open[owned{client, o.ID}]
	switch isNew := o.Action == orders.Limit || o.Action == orders.IOC; {
	case isNew == (existing != nil):
		return Outcome{Rejected: true}
	case isNew:
		return b.place(client, o)
	case o.Action == orders.Reduce && o.Quantity < existing.quantity:
		existing.quantity -= o.Quantity
		return Outcome{Ack: exchange.Ack{Open: existing.quantity}}
	}
	b.remove(existing)
	return Outcome{}
}

func (b *Book) side(instrument exchange.Instrument, s exchange.Side) *side {
	key := sideOf{instrument, s}
	if b.sides[key] == nil {
		b.sides[key] = &side{queues: map[int64][]*resting{}}
	}
	return b.sides[key]
}

func (b *Book) place(client uint32, o orders.Order) (out Outcome) {
	for o.Quantity > 0 {
		maker := b.crossed(o)
		if maker == nil {
			break
		}
		quantity := min(o.Quantity, maker.quantity)
		out.Trades = append(out.Trades, exchange.Trade{
			Instrument: o.Instrument, Maker: maker.id, Taker: o.ID, Price: maker.price, Quantity: quantity,
			MakerClient: maker.client, TakerClient: client, TakerSide: o.Side,
		})
		out.Ack.Filled += quantity
		o.Quantity -= quantity
		if maker.quantity -= quantity; maker.quantity == 0 {
			b.remove(maker)
		}
	}
	if o.Quantity > 0 && o.Action == orders.Limit {
		out.Ack.Open = o.Quantity
		b.add(&resting{owned{client, o.ID}, b.side(o.Instrument, o.Side), o.Price, o.Quantity})
	}
	return out
}

// crossed returns the first order that o would trade with, or nil.
func (b *Book) crossed(o orders.Order) *resting {
	if o.Side == exchange.Buy {
		if asks := b.side(o.Instrument, exchange.Sell); len(asks.prices) > 0 && asks.prices[0] <= o.Price {
			return asks.queues[asks.prices[0]][0]
		}
	} else if bids := b.side(o.Instrument, exchange.Buy); len(bids.prices) > 0 && bids.prices[len(bids.prices)-1] >= o.Price {
		return bids.queues[bids.prices[len(bids.prices)-1]][0]
	}
	return nil
}

func (b *Book) add(r *resting) {
	if i, found := slices.BinarySearch(r.side.prices, r.price); !found {
		r.side.prices = slices.Insert(r.side.prices, i, r.price)
	}
	r.side.queues[r.price] = append(r.side.queues[r.price], r)
	b.open[r.owned] = r
}

func (b *Book) remove(r *resting) {
	delete(b.open, r.owned)
	queue := r.side.queues[r.price]
	if at := slices.Index(queue, r); len(queue) > 1 {
		r.side.queues[r.price] = slices.Delete(queue, at, at+1)
		return
	}
	delete(r.side.queues, r.price)
	i, _ := slices.BinarySearch(r.side.prices, r.price)
	r.side.prices = slices.Delete(r.side.prices, i, i+1)
}
