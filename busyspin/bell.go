package busyspin

import (
	"sync/atomic"
	"time"
)

// bell lets one thread park without missing a wake-up. The thread arms it, polls once more, and
// parks. A publisher stores its work and then rings. Both stores are full barriers, so either
// the poll sees the work or the publisher sees the bell armed.
type bell struct {
	state atomic.Uint32
	armed bool // The parking thread's own view.
	parking
}

const (
	awake = iota
	wantsWake
)

// armOrPark arms the bell, or parks if it is armed, and reports which. A timeout of 0 is none.
func (b *bell) armOrPark(timeout time.Duration) (parked bool) {
	if !b.armed {
		b.armed = true
		b.state.Store(wantsWake)
		return false
	}
	b.park(&b.state, timeout)
	b.disarm()
	return true
}

func (b *bell) disarm() {
	if b.armed {
		b.armed = false
		b.state.Store(awake)
	}
}

func (b *bell) ring() {
	if b.state.Load() == wantsWake && b.state.CompareAndSwap(wantsWake, awake) {
		b.unpark(&b.state)
	}
}
