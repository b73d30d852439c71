package ring

import (
	"runtime"
	"sync/atomic"
	"time"
)

// Waiter passes the time for one goroutine. Several pollers and producers may share a Waiter
// if one goroutine drives them all.
type Waiter interface {
	// Wait is called after every poll, with the amount of work that the poll found. It may
	// return at any time, since the caller polls again.
	Wait(work int)
	// Parks reports whether Wait may sleep until Wake is called.
	Parks() bool
	// Wake is called from any goroutine, after new work has become visible. A Waiter that parks
	// must announce so, return for one more poll, and sleep only if no Wake has come since.
	Wake()
}

// parker is a handler's default Waiter. It yields for a while, then parks on a channel.
type parker struct {
	idleTurns int
	parking   atomic.Bool
	woken     chan struct{}
}

// yieldTurns is how often the default waiters yield before they sleep.
const yieldTurns = 16

func newParker() *parker { return &parker{woken: make(chan struct{}, 1)} }

func (p *parker) Wait(work int) {
	switch {
	case work > 0:
		if p.idleTurns > yieldTurns {
			p.parking.Store(false)
		}
		p.idleTurns = 0
	case p.idleTurns < yieldTurns:
		p.idleTurns++
		runtime.Gosched()
	case p.idleTurns == yieldTurns:
		p.idleTurns++
		p.parking.Store(true)
	default:
		<-p.woken
		p.idleTurns = yieldTurns
	}
}

func (p *parker) Parks() bool { return true }

func (p *parker) Wake() {
	if p.parking.Load() && p.parking.CompareAndSwap(true, false) {
		select {
		case p.woken <- struct{}{}:
		default:
		}
	}
}

// backOff passes the time for a goroutine that nobody wakes.
func backOff(attempt int) {
	if attempt < yieldTurns {
		runtime.Gosched()
		return
	}
	time.Sleep(min(time.Duration(attempt)*time.Microsecond, time.Millisecond))
}
