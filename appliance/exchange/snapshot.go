package exchange

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/spindle/spindle/internal/arena"
)

// A snapshot is a header and then the open orders: by instrument, buys before sells, from the
// worst price to the best, and oldest first. Numbers are little-endian.
//
//	header:  0 format (8), 8 count of orders (8)
//	order:   0 instrument (16), 16 id (8), 24 price (8), 32 quantity (8), 40 client (4), 44 side (1)
const (
	snapshotFormat     = 1
	snapshotHeaderSize = 16
	savedOrderSize     = 45
)

var le = binary.LittleEndian

func (e *exchange) Snapshot(w io.Writer) error {
	out := bufio.NewWriter(w) // It keeps the first error for Flush.
	_, _ = out.Write(le.AppendUint64(le.AppendUint64(nil, snapshotFormat), uint64(e.byID.Len())))
	for _, b := range e.booksByName() {
		for _, ladder := range b.sides {
			for _, rung := range ladder.rungs {
				for _, level := range rung {
					e.saveQueue(out, b, level.first)
				}
			}
		}
	}
	return out.Flush()
}

func (e *exchange) booksByName() (books []*book) {
	for b := range e.byName.All() {
		books = append(books, e.books.At(b))
	}
	slices.SortFunc(books, func(a, b *book) int { return bytes.Compare(a.name[:], b.name[:]) })
	return books
}

func (e *exchange) saveQueue(out *bufio.Writer, b *book, first arena.Ref) {
	for r := first; r != arena.None; r = e.orders.At(r).next {
		o := e.orders.At(r)
		saved := append(out.AvailableBuffer(), b.name[:]...)
		for _, n := range [...]int64{o.id, o.price, o.quantity} {
			saved = le.AppendUint64(saved, uint64(n))
		}
		_, _ = out.Write(append(le.AppendUint32(saved, o.client), byte(o.side)))
	}
}

func (e *exchange) Restore(r io.Reader) error {
	in := bufio.NewReader(r)
	var saved [savedOrderSize]byte
	if _, err := io.ReadFull(in, saved[:snapshotHeaderSize]); err != nil {
		return fmt.Errorf("header of the exchange's snapshot: %w", err)
	}
	if format := le.Uint64(saved[:]); format != snapshotFormat {
		return fmt.Errorf("the exchange's snapshot has format %d, and this binary reads %d: use a later one", format, snapshotFormat)
	}
	for i := range le.Uint64(saved[8:]) {
		_, err := io.ReadFull(in, saved[:])
		if err == nil {
			err = e.restoreOrder(saved[:])
		}
		if err != nil {
			return fmt.Errorf("order %d of the exchange's snapshot: %w", i+1, err)
		}
	}
	return nil
}

func (e *exchange) restoreOrder(saved []byte) error {
	number := func(at int) int64 { return int64(le.Uint64(saved[at:])) }
	p := Place{Instrument: Instrument(saved), ID: number(16), Price: number(24), Quantity: number(32), Side: Side(saved[44])}
	client, b := le.Uint32(saved[40:]), e.byName.Find(p.Instrument.key())
	if err := e.check(client, &p, b); err != nil {
		return err
	}
	e.rest(client, &p, p.Quantity, b)
	return nil
}
