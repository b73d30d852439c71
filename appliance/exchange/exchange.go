// Package exchange is the service in the stock binary: price-time matching on many instruments.
//
// Orders belong to the client that placed them, and outlive its sessions. Each change leaves as an event
// and is not kept, so memory follows the most orders that were ever open at once. Only a new
// peak allocates.
package exchange

import (
	"encoding/binary"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/internal/arena"
)

// Name is the service's.
const Name = "exchange"

// Limits of the exchange. An order that might exceed one is rejected.
const (
	MaxOpenOrders  = 1 << 24
	MaxInstruments = 1 << 18 // With open orders.
)

// New returns an exchange without orders.
func New() service.Service {
	const expectedOrders, expectedBooks, expectedClients = 1 << 12, 1 << 8, 1 << 8 // Larger tables would not stay in a cache.
	e := &exchange{
		orders: arena.NewPool[order](expectedOrders), byID: arena.NewIndex(expectedOrders),
		books: arena.NewPool[book](expectedBooks), byName: arena.NewIndex(expectedBooks),
		owners: arena.NewPool[owner](expectedClients), byClient: arena.NewIndex(expectedClients),
		queues: arena.NewPool[queue](expectedOrders),
	}
	e.rungs.grow(2 * expectedBooks)
	return e
}

type exchange struct {
	orders   arena.Pool[order]
	byID     arena.Index
	books    arena.Pool[book]
	byName   arena.Index
	owners   arena.Pool[owner]
	byClient arena.Index
	queues   arena.Pool[queue]
	rungs    spareRungs
	serial   uint64 // How many orders have ever rested.

	accepted  service.Topic[Accepted]
	trades    service.Topic[Trade]
	reduced   service.Topic[Reduced]
	cancelled service.Topic[Cancelled]
}

// order is an open order, in the queue of its price and in its client's list. It has 64 bytes.
type order struct {
	id, price, quantity int64
	serial              uint64
	client              uint32
	book, queue         arena.Ref
	previous, next      arena.Ref // In the queue.
	older, newer        arena.Ref // Of the client's.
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

func clientKey(client uint32) arena.Key { return arena.Key{A: uint64(client)} }

func (i *Instrument) key() arena.Key {
	return arena.Key{A: binary.LittleEndian.Uint64(i[:]), B: binary.LittleEndian.Uint64(i[8:])}
}

func (e *exchange) Name() string { return Name }

func (e *exchange) Register(r *service.Registry) {
	service.Handle(r, e.place)
	service.Handle(r, e.reduce)
	service.Handle(r, e.cancel)
	service.Query(r, e.depth)
	service.Query(r, e.openOrders)
	e.accepted, e.trades = service.Publish[Accepted](r), service.Publish[Trade](r)
	e.reduced, e.cancelled = service.Publish[Reduced](r), service.Publish[Cancelled](r)
}

func (e *exchange) place(c *service.Context, p *Place) (Ack, error) {
	b := e.byName.Find(p.Instrument.key())
	if err := e.check(c.Client(), p, b); err != nil {
		return Ack{}, err
	}
	e.accepted.Emit(c, Accepted{p.Instrument, p.ID, p.Price, p.Quantity, c.Client(), p.Side, p.IOC})
	left := p.Quantity
	if b != arena.None {
		left = e.match(c, p, b)
	}
	if left > 0 && !p.IOC {
		e.rest(c.Client(), p, left, b)
		return Ack{Filled: p.Quantity - left, Open: left}, nil
	}
	if left > 0 {
		e.cancelled.Emit(c, Cancelled{p.Instrument, p.ID, p.Price, left, c.Client(), p.Side, ByIOC})
	}
	if b != arena.None {
		e.dropIfEmpty(b)
	}
	return Ack{Filled: p.Quantity - left}, nil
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
		first := e.queues.At(makers.best().queue).first
		maker := e.orders.At(first)
		quantity := min(left, maker.quantity)
		left -= quantity
		e.trades.Emit(c, Trade{
			Instrument: taker.Instrument, Maker: maker.id, Taker: taker.ID, Price: maker.price, Quantity: quantity,
			MakerClient: maker.client, TakerClient: c.Client(), TakerSide: taker.Side, MakerLeft: maker.quantity - quantity, TakerLeft: left,
		})
		e.take(first, quantity)
	}
	return left
}

// rest puts an order at the back of its queue, in book b or else in a new one.
func (e *exchange) rest(client uint32, p *Place, quantity int64, b arena.Ref) {
	if b == arena.None {
		b = e.books.Take()
		e.books.At(b).name = p.Instrument
		e.byName.Add(p.Instrument.key(), b)
	}
	level := e.books.At(b).ladder(p.Side).level(p.Side.rank(p.Price), &e.rungs)
	if level.queue == arena.None {
		level.queue = e.queues.Take()
		*e.queues.At(level.queue) = queue{Level: Level{Price: p.Price}}
	}
	e.serial++
	r := e.orders.Take()
	*e.orders.At(r) = order{id: p.ID, price: p.Price, quantity: quantity, serial: e.serial, client: client, book: b, queue: level.queue, side: p.Side}
	e.joinQueue(r)
	e.joinOwner(r)
	e.byID.Add(orderKey(client, p.ID), r)
}

func (e *exchange) reduce(c *service.Context, request *Reduce) (Ack, error) {
	r := e.byID.Find(orderKey(c.Client(), request.ID))
	switch {
	case request.Quantity <= 0:
		return Ack{}, errNotPositive
	case r == arena.None:
		return Ack{}, errUnknown
	case request.Quantity >= e.orders.At(r).quantity:
		e.withdraw(c, r, ByReduce)
		return Ack{}, nil
	}
	e.take(r, request.Quantity)
	o := e.orders.At(r)
	e.reduced.Emit(c, Reduced{e.books.At(o.book).name, o.id, o.price, request.Quantity, o.quantity, o.client, o.side})
	return Ack{Open: o.quantity}, nil
}

func (e *exchange) cancel(c *service.Context, request *Cancel) (Ack, error) {
	r := e.byID.Find(orderKey(c.Client(), request.ID))
	if r == arena.None {
		return Ack{}, errUnknown
	}
	e.withdraw(c, r, ByCancel)
	return Ack{}, nil
}

func (e *exchange) withdraw(c *service.Context, r arena.Ref, why Reason) {
	o := e.orders.At(r)
	b := o.book
	e.cancelled.Emit(c, Cancelled{e.books.At(b).name, o.id, o.price, o.quantity, o.client, o.side, why})
	e.take(r, o.quantity)
	e.dropIfEmpty(b)
}

// take takes a quantity off an order, and removes the order if that is all of it.
func (e *exchange) take(r arena.Ref, quantity int64) {
	o := e.orders.At(r)
	e.queues.At(o.queue).subtract(quantity)
	if o.quantity -= quantity; o.quantity == 0 {
		e.leaveQueue(o)
		e.leaveOwner(o)
		e.byID.Remove(orderKey(o.client, o.id))
		e.orders.Put(r)
	}
}

func (e *exchange) dropIfEmpty(r arena.Ref) {
	if b := e.books.At(r); b.ladder(Buy).empty() && b.ladder(Sell).empty() {
		e.byName.Remove(b.name.key())
		e.books.Put(r)
	}
}
