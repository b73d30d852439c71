package ring

import (
	"fmt"
	"sync/atomic"

	"github.com/spindle/spindle/internal/cpu"
)

// Producer claims slots and publishes them. Every claim must be published, whole, or
// consumers wait for it for ever.
type Producer struct {
	_      cpu.Pad
	next   uint64 // The first unclaimed sequence. Unused if the producer is shared.
	limit  uint64 // Claims below it need no look at the consumers.
	ring   *lifecycle
	waiter Waiter
	_      cpu.Pad
}

// Producer returns the ring's only producer, for one goroutine at a time. It must publish its
// claims in order, and may publish several at once. On a full ring it waits by w, or if w is
// nil by yielding and then napping.
func (r *Ring[T]) Producer(w Waiter) *Producer { return r.newProducer(w) }

// SharedProducer returns the ring's only producer, for any number of goroutines at once. On a
// full ring they yield and then nap; for another strategy, loop over TryClaim.
func (r *Ring[T]) SharedProducer() *Producer { return r.newSharedProducer() }

func (r *lifecycle) newProducer(w Waiter) *Producer {
	r.mustBeWiring()
	if r.producer != nil {
		panic("ring: it already has a producer; give several goroutines one shared producer")
	}
	r.producer = &Producer{ring: r, waiter: w}
	r.everyone.add(w)
	return r.producer
}

func (r *lifecycle) newSharedProducer() *Producer {
	p := r.newProducer(nil)
	r.ends = make([]atomic.Uint64, r.size)
	return p
}

// Claim reserves n consecutive slots, waiting for room if need be, and returns the first
// sequence. The error is ErrClosed, or says that n is not between 1 and the ring's size.
func (p *Producer) Claim(n int) (first uint64, err error) {
	if p.hasCached(n) {
		p.next += uint64(n)
		return p.next - uint64(n), nil
	}
	return p.claimWaiting(n)
}

// TryClaim is Claim, but returns ErrFull instead of waiting.
func (p *Producer) TryClaim(n int) (first uint64, err error) {
	if p.hasCached(n) {
		p.next += uint64(n)
		return p.next - uint64(n), nil
	}
	return p.claimAfresh(n)
}

func (p *Producer) hasCached(n int) bool {
	return uint64(n-1) < p.limit-p.next && !p.ring.closed.Load()
}

func (p *Producer) claimWaiting(n int) (uint64, error) {
	for attempt := 0; ; attempt++ {
		first, err := p.claimAfresh(n)
		switch {
		case err != ErrFull: //nolint:errorlint // It is never wrapped, and this is the hot path.
			if attempt > 0 && p.waiter != nil {
				p.waiter.Wait(int(p.limit - first))
			}
			return first, err
		case p.waiter != nil:
			p.waiter.Wait(0)
		default:
			backOff(attempt)
		}
	}
}

// claimAfresh claims after a look at the consumers.
func (p *Producer) claimAfresh(count int) (uint64, error) {
	r, n := p.ring, uint64(count)
	switch {
	case !r.started.Load():
		panic("ring: claim before Start")
	case n-1 >= r.size:
		return 0, fmt.Errorf("claim of %d slots: claim from 1 to the ring's %d", count, r.size)
	case r.ends != nil:
		return r.claimShared(n)
	case r.closed.Load():
		return 0, ErrClosed
	}
	room := r.consumed() + r.size
	if p.next+n > room {
		return 0, ErrFull
	}
	// Readers cannot trust slots below frontier-size, so it runs only a little ahead.
	p.limit = min(room, p.next+n+r.size/8)
	cpu.StoreRelease(&r.frontier, p.limit)
	cpu.Fence() // Readers must see the frontier move before any write behind it.
	p.next += n
	return p.next - n, nil
}

// Publish hands a claim, and all that was written to its slots, to the consumers.
func (p *Producer) Publish(first uint64, n int) {
	r := p.ring
	word := &r.published.at
	if r.ends != nil {
		word = &r.ends[first&(r.size-1)]
	}
	if len(r.published.sleepers) == 0 { // Spelt out, to save the usual case a call.
		cpu.StoreRelease(word, first+uint64(n))
		return
	}
	r.published.sleepers.publish(word, first+uint64(n))
}
