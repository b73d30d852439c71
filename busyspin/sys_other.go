//go:build !linux

package busyspin

import (
	"errors"
	"runtime"
	"sync/atomic"
	"time"
)

func yield()              { runtime.Gosched() }
func tightenTimers()      {}
func nap(d time.Duration) { time.Sleep(d) }

// parking sleeps on a channel.
type parking struct{ woken chan struct{} }

func (p *parking) open(descriptors []int) error {
	if len(descriptors) > 0 {
		return errors.New("watching descriptors needs Linux")
	}
	p.woken = make(chan struct{}, 1)
	return nil
}

func (p *parking) park(_ *atomic.Uint32, timeout time.Duration) {
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	select {
	case <-p.woken:
	case <-expired:
	}
}

func (p *parking) unpark(*atomic.Uint32) {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

func (p *parking) close() error { return nil }
