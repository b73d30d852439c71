// Package exchange is the service in the stock binary: price-time matching on many instruments.
//
// Orders belong to the client that placed them, and outlive its sessions. Trades leave as events
// and are not kept, so memory follows the most orders that were ever open at once. Only a new
// peak allocates.
package exchange

import (
	"encoding/binary"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/internal/arena"
)

// Limits of the exchange. An order that might exceed one is rejected.
const (
	MaxOpenOrders  = 1 << 24
	MaxInstruments = 1 << 18 // With open orders.
)

// New returns an exchange without orders.
func New() service.Service {
	const expectedOrders, expectedBooks = 1 << 12, 1 << 8 // Larger tables would not stay in a cache.
	e := &exchange{
		orders: arena.NewPool[order](expectedOrders), byID: arena.NewIndex(expectedOrders),
		books: arena.NewPool[book](expectedBooks), byName: arena.NewIndex(expectedBooks),
	}
	e.rungs.grow(2 * expectedBooks)
	return e
}

type exchange struct {
	orders arena.Pool[order]
	byID   arena.Index
	books  arena.Pool[book]
	byName arena.Index
	rungs  spareRungs
	trades service.Topic[Trade]
}

// order is an open order, in the queue of its price level.
type order struct {
	id, price, quantity int64
	client              uint32
	book                arena.Ref
	previous, next      arena.Ref
	side                Side
}

// book is an instrument that has open orders.
type book struct {
	name  Instrument
	sides [2]ladder
}

func (b *book) ladder(s Side) *ladder { return &b.sides[s-Buy] }

// rank orders the prices of one side so that a better one is higher.
func (s Side) rank(price int64) int64 {
	if s == Buy {
		return price
	}
	return -price
}

func (s Side) opposite() Side { return Buy + Sell - s }

func orderKey(client uint32, id int64) arena.Key { return arena.Key{A: uint64(id), B: uint64(client)} }

func (i *Instrument) key() arena.Key {
	return arena.Key{A: binary.LittleEndian.Uint64(i[:]), B: binary.LittleEndian.Uint64(i[8:])}
}

func (e *exchange) Name() string { return "exchange" }

func (e *exchange) Register(r *service.Registry) {
	service.Handle(r, e.place)
	service.Handle(r, e.reduce)
	service.Handle(r, e.cancel)
	e.trades = service.Publish[Trade](r)
}

func (e *exchange) place(c *service.Context, p *Place) (Ack, error) {
	b := e.byName.Find(p.Instrument.key())
	if err := e.check(c.Client(), p, b); err != nil {
		return Ack{}, err
	}
	left := p.Quantity
	if b != arena.None {
		left = e.match(c, p, b)
	}
	ack := Ack{Filled: p.Quantity - left}
	if left > 0 && !p.IOC {
		ack.Open = left
		e.rest(c.Client(), p, left, b)
	} else if b != arena.None {
		e.dropIfEmpty(b)
	}
	return ack, nil
}

func (e *exchange) check(client uint32, p *Place, b arena.Ref) error {
	switch {
	case p.ID <= 0 || p.Price <= 0 || p.Quantity <= 0:
		return errNotPositive
	case p.Side != Buy && p.Side != Sell:
		return errSide
	case p.Instrument[0] == 0:
		return errInstrument
	case e.byID.Find(orderKey(client, p.ID)) != arena.None:
		return errDuplicate
	case !p.IOC && (e.byID.Len() >= MaxOpenOrders || b == arena.None && e.byName.Len() >= MaxInstruments):
		return errFull
	}
	return nil
}

// match trades an order against a book, and returns the quantity that is left.
func (e *exchange) match(c *service.Context, taker *Place, b arena.Ref) (left int64) {
	side := taker.Side.opposite()
	makers, worst := e.books.At(b).ladder(side), side.rank(taker.Price)
	for left = taker.Quantity; left > 0 && !makers.empty() && makers.best().rank >= worst; {
		first := makers.best().first
		maker := e.orders.At(first)
		quantity := min(left, maker.quantity)
		e.trades.Emit(c, Trade{
			Instrument: taker.Instrument, Maker: maker.id, Taker: taker.ID, Price: maker.price, Quantity: quantity,
			MakerClient: maker.client, TakerClient: c.Client(), TakerSide: taker.Side,
		})
		left -= quantity
		if maker.quantity -= quantity; maker.quantity == 0 {
			e.remove(first)
		}
	}
	return left
}

// rest puts an order at the back of its price level, in book b or else in a new one.
func (e *exchange) rest(client uint32, p *Place, quantity int64, b arena.Ref) {
	if b == arena.None {
		b = e.books.Take()
		e.books.At(b).name = p.Instrument
		e.byName.Add(p.Instrument.key(), b)
	}
	level := e.books.At(b).ladder(p.Side).level(p.Side.rank(p.Price), &e.rungs)
	o := e.orders.Take()
	*e.orders.At(o) = order{id: p.ID, price: p.Price, quantity: quantity, client: client, book: b, previous: level.last, side: p.Side}
	if level.last == arena.None {
		level.first = o
	} else {
		e.orders.At(level.last).next = o
	}
	level.last = o
	e.byID.Add(orderKey(client, p.ID), o)
}

func (e *exchange) reduce(c *service.Context, r *Reduce) (Ack, error) {
	if r.Quantity <= 0 {
		return Ack{}, errNotPositive
	}
	if o := e.byID.Find(orderKey(c.Client(), r.ID)); o != arena.None && r.Quantity < e.orders.At(o).quantity {
		e.orders.At(o).quantity -= r.Quantity
		return Ack{Open: e.orders.At(o).quantity}, nil
	}
	return e.cancel(c, &Cancel{r.ID})
}

func (e *exchange) cancel(c *service.Context, r *Cancel) (Ack, error) {
	o := e.byID.Find(orderKey(c.Client(), r.ID))
	if o == arena.None {
		return Ack{}, errUnknown
	}
	b := e.orders.At(o).book
	e.remove(o)
	e.dropIfEmpty(b)
	return Ack{}, nil
}

// remove takes an order off its book. Only one at either end of a queue needs its level found.
func (e *exchange) remove(r arena.Ref) {
	o := e.orders.At(r)
	if o.previous != arena.None {
		e.orders.At(o.previous).next = o.next
	}
	if o.next != arena.None {
		e.orders.At(o.next).previous = o.previous
	}
	switch ladder, rank := e.books.At(o.book).ladder(o.side), o.side.rank(o.price); {
	case o.previous == arena.None && o.next == arena.None:
		ladder.remove(rank, &e.rungs)
	case o.previous == arena.None:
		ladder.level(rank, &e.rungs).first = o.next
	case o.next == arena.None:
		ladder.level(rank, &e.rungs).last = o.previous
	}
	e.byID.Remove(orderKey(o.client, o.id))
	e.orders.Put(r)
}

func (e *exchange) dropIfEmpty(r arena.Ref) {
	if b := e.books.At(r); b.ladder(Buy).empty() && b.ladder(Sell).empty() {
		e.byName.Remove(b.name.key())
		e.books.Put(r)
	}
}
