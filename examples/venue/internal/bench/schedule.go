package bench

import (
	"context"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
)

// The sizes of a burst.
const (
	MinBurst = 30
	MaxBurst = 50
)

// schedule is one round's load. Its bursts are due at fixed times, whether or not those before are answered.
type schedule struct {
	sizes []int
	every time.Duration
}

// sample is one order. Only those that go by FIX have read.
type sample struct {
	id                  int64
	due, read, answered time.Time
}

func newSchedule(random *rand.Rand, bursts int, every time.Duration) schedule {
	s := schedule{make([]int, bursts), every}
	for i := range s.sizes {
		s.sizes[i] = MinBurst + random.IntN(MaxBurst-MinBurst+1)
	}
	return s
}

func (s schedule) length() time.Duration { return time.Duration(len(s.sizes)) * s.every }

// begin returns the round's orders, with the ids after last.
func (s schedule) begin(last *int64) []sample {
	all := make([]sample, 0, len(s.sizes)*MaxBurst)
	due := time.Now()
	for _, size := range s.sizes {
		due = due.Add(s.every)
		for range size {
			*last++
			all = append(all, sample{id: *last, due: due})
		}
	}
	return all
}

// orderOf gives bids and offers in turn, at prices that never cross. So the venue sends one report
// for each order, as the echo does.
func orderOf(id int64) exchange.Place {
	if id%2 == 0 {
		return exchange.Place{ID: id, Side: exchange.Buy, Price: 1000 - id/2%20, Quantity: 100}
	}
	return exchange.Place{ID: id, Side: exchange.Sell, Price: 1001 + id/2%20, Quantity: 100}
}

// sleepUntil is punctual, where Go's timers can be a millisecond late, which would count against every order.
func sleepUntil(ctx context.Context, due time.Time) error {
	const coarse, fine = 1500 * time.Microsecond, 150 * time.Microsecond
	if wait := time.Until(due) - coarse; wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	for ctx.Err() == nil && time.Now().Before(due) {
		if wait := time.Until(due) - fine; wait > 0 {
			span := syscall.NsecToTimespec(int64(wait))
			_ = syscall.Nanosleep(&span, nil) // If it is interrupted, the loop goes on.
		}
	}
	return context.Cause(ctx)
}
