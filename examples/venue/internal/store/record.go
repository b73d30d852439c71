package store

import (
	"encoding/binary"
	"fmt"
	"slices"
)

// The first byte of a key says what it holds. Numbers in a key are big-endian, so that they sort.
const (
	formatKey = 'f'

	Sequences = 's' // By client: its session's numbers.
	Message   = 'm' // By client and MsgSeqNum: what was sent.
	Carried   = 'c' // By client and count: a report to send again, after the numbers were reset.
	Desk      = 't' // By client: what is known of the trader.
	Link      = 'l' // By client and shard: its session there, and its place in the feed.
	Request   = 'r' // By client, shard and number: what waits for the engine.
	Order     = 'o' // By client and id: an order that is open, or has requests waiting.
	Name      = 'n' // By day, client and ClOrdID: the order that it was used for.
	Done      = 'd' // By day, client and id: how an order ended.
)

// Key is a kind, followed by numbers and text.
type Key []byte

// Number returns a longer key.
func (k Key) Number(n uint64) Key { return binary.BigEndian.AppendUint64(slices.Clip(k), n) }

// Text returns a longer key. The text has at most 255 bytes.
func (k Key) Text(s string) Key { return append(append(slices.Clip(k), byte(len(s))), s...) }

// End returns the first key after all those that start with k.
func (k Key) End() Key {
	for k[len(k)-1] == 0xFF { // The kind never is.
		k = k[:len(k)-1]
	}
	end := slices.Clone(k)
	end[len(end)-1]++
	return end
}

// Record is a value in the store. Fields names each of its fields to a Coder, in a fixed order. It
// may gain fields at its end, which are zero in what was stored before.
type Record interface{ Fields(*Coder) }

// Coder either writes or reads a record's fields.
type Coder struct {
	bytes            []byte
	reading, damaged bool
}

// Put is Set for a record.
func (b *Batch) Put(k Key, r Record) { b.Set(k, encode(r)) }

func encode(r Record) []byte {
	c := Coder{bytes: make([]byte, 0, 96)}
	r.Fields(&c)
	return c.bytes
}

// Load reads a record, and reports whether there was one.
func (s *Store) Load(k Key, r Record) bool {
	value := s.Get(k)
	if value != nil {
		s.Read(value, r)
	}
	return value != nil
}

// Read decodes a value that Range has yielded.
func (s *Store) Read(value []byte, r Record) { s.must(decode(value, r)) }

func decode(value []byte, r Record) error {
	c := Coder{bytes: value, reading: true}
	if r.Fields(&c); c.damaged {
		return fmt.Errorf("a stored %T is damaged", r)
	}
	return nil
}

// Number codes an integer.
func Number[N ~uint8 | ~uint32 | ~uint64 | ~int | ~int64](c *Coder, n *N) {
	if !c.reading {
		c.bytes = binary.AppendUvarint(c.bytes, uint64(*n))
		return
	}
	value, size := binary.Uvarint(c.bytes)
	if size <= 0 {
		c.damaged = c.damaged || len(c.bytes) > 0
		value, size = 0, len(c.bytes)
	}
	*n, c.bytes = N(value), c.bytes[size:]
}

// Flag codes a bool.
func (c *Coder) Flag(f *bool) {
	var n uint8
	if *f {
		n = 1
	}
	Number(c, &n)
	*f = n != 0
}

// Text codes any bytes.
func (c *Coder) Text(s *string) {
	size := uint64(len(*s))
	switch Number(c, &size); {
	case !c.reading:
		c.bytes = append(c.bytes, *s...)
	case size > uint64(len(c.bytes)):
		c.damaged = true
	default:
		*s, c.bytes = string(c.bytes[:size]), c.bytes[size:]
	}
}
