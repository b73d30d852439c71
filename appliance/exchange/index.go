package exchange

import (
	"math/bits"
	"math/rand/v2"
)

type key struct{ a, b uint64 }

// index is a hash table with linear probing. Go's map would allocate now and then under steady
// churn, to clear its tombstones; this one leaves none.
//
// The seed keeps clients from choosing ids that collide. It does not harm determinism, because
// nothing depends on the order of the entries.
type index struct {
	entries []entry // A power of two, at most half full.
	count   int
	seed    key
}

type entry struct {
	key
	value ref
	hash  uint32
}

func newIndex(expected int) index {
	return index{entries: make([]entry, 2*expected), seed: key{rand.Uint64(), rand.Uint64()}}
}

func (x *index) hash(k key) uint32 {
	high, low := bits.Mul64(k.a^x.seed.a, k.b^x.seed.b)
	high, low = bits.Mul64(high^low, 0x9E3779B97F4A7C15)
	return uint32(high ^ low)
}

// probe returns the place of a key, or of the empty entry where it belongs.
func (x *index) probe(k key, hash uint32) uint32 {
	mask := uint32(len(x.entries) - 1)
	for i := hash & mask; ; i = (i + 1) & mask {
		if e := &x.entries[i]; e.value == none || e.key == k {
			return i
		}
	}
}

func (x *index) find(k key) ref { return x.entries[x.probe(k, x.hash(k))].value }

// add takes a key that is absent.
func (x *index) add(k key, value ref) {
	if 2*x.count == len(x.entries) {
		x.grow()
	}
	hash := x.hash(k)
	x.entries[x.probe(k, hash)] = entry{k, value, hash}
	x.count++
}

func (x *index) grow() {
	old := x.entries
	x.entries = make([]entry, 2*len(old))
	for _, e := range old {
		if e.value != none {
			x.entries[x.probe(e.key, e.hash)] = e
		}
	}
}

// remove takes a key that is present, and moves back each later entry that the hole would hide.
func (x *index) remove(k key) {
	mask := uint32(len(x.entries) - 1)
	hole := x.probe(k, x.hash(k))
	for i := (hole + 1) & mask; x.entries[i].value != none; i = (i + 1) & mask {
		if (i-x.entries[i].hash)&mask >= (i-hole)&mask {
			x.entries[hole], hole = x.entries[i], i
		}
	}
	x.entries[hole] = entry{}
	x.count--
}
