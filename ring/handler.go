package ring

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// Handler describes a consumer that runs on a goroutine of its own. Only Event is required.
type Handler[T any] struct {
	// Name identifies the handler in a Failure.
	Name string
	// Event is called for each event in order. endOfBatch marks the last that is waiting, which
	// is the time to flush. It may change the event for those wired after it, but must not
	// keep the pointer.
	Event func(seq uint64, event *T, endOfBatch bool) error
	// OnFailure decides what follows an error or a panic in Event: [Halt], which is the default,
	// [Skip] or [Notify].
	OnFailure Policy
	// Waiter passes the time between events. The default yields briefly and then parks.
	Waiter Waiter
	// Setup runs first, on the handler's goroutine: the place to pin it. An error halts the ring.
	Setup func() error
}

// Failure is an error or a panic in a handler.
type Failure struct {
	Handler  string
	Sequence uint64
	Err      error
	Stack    []byte // Of the panic, or nil if the handler returned Err.
}

func (f *Failure) Error() string {
	return fmt.Sprintf("handler %q at sequence %d: %v", f.Handler, f.Sequence, f.Err)
}

func (f *Failure) Unwrap() error { return f.Err }

// Policy is called on a handler's goroutine when it fails, and reports whether to go on with
// the next event. If so, later consumers still get the failed one.
type Policy func(*Failure) (goOn bool)

// Halt closes the ring. Consumers wired after the handler get every event before the failed
// one, and no other. Wait and Drain return the Failure.
func Halt(*Failure) bool { return false }

// Skip goes on with the next event.
func Skip(*Failure) bool { return true }

// Notify returns a Policy that calls report, and goes on with the next event.
func Notify(report func(*Failure)) Policy {
	return func(f *Failure) bool {
		report(f)
		return true
	}
}

var errGoexit = errors.New("its goroutine was ended by runtime.Goexit")

// runner drives a handler.
type runner[T any] struct {
	Handler[T]
	poller *Poller[T]
}

func newRunner[T any](after Group[T], h *Handler[T]) *runner[T] {
	if h == nil || h.Event == nil {
		panic("ring: a handler needs an Event function")
	}
	r := &runner[T]{Handler: *h}
	if r.Waiter == nil {
		r.Waiter = newParker()
	}
	if r.OnFailure == nil {
		r.OnFailure = Halt
	}
	r.poller = after.Poller(r.Waiter)
	return r
}

// run halts the ring on any way out but the orderly one, so that no producer is left waiting.
func (r *runner[T]) run() {
	failure := &Failure{Err: errGoexit}
	defer func() {
		if value := recover(); value != nil {
			failure = panicked(value)
		}
		if failure != nil {
			failure.Handler, failure.Sequence = r.Name, r.poller.next
			r.poller.ring.halt(failure)
		}
	}()
	failure = r.serve()
}

// serve applies the policy to each failure, and returns the one that halts the ring.
func (r *runner[T]) serve() *Failure {
	if r.Setup != nil {
		if err := r.Setup(); err != nil {
			return &Failure{Err: err}
		}
	}
	for {
		failure, next := r.handleUntilFailure()
		if failure == nil || !r.OnFailure(failure) {
			return failure
		}
		r.poller.Release(next)
	}
}

// handleUntilFailure returns nil at the ring's end. After a failure it has released the events
// before the failed one, and next is the event after it.
func (r *runner[T]) handleUntilFailure() (failure *Failure, next uint64) {
	p, ring, handle := r.poller, r.poller.ring, r.Event
	seq := p.next
	defer func() {
		if value := recover(); value != nil {
			failure = panicked(value)
		}
		if failure != nil {
			failure.Handler, failure.Sequence = r.Name, seq
		}
		p.Release(seq)
	}()
	for {
		from, to := p.batch()
		for seq < to {
			event := ring.At(seq)
			next = seq + ring.width(event)
			if err := handle(seq, event, next >= to); err != nil {
				return &Failure{Err: err}, next
			}
			seq = next
		}
		if seq != from {
			p.Release(seq)
		} else if seq >= ring.end.Load() {
			return nil, seq
		}
		r.Waiter.Wait(int(seq - from))
	}
}

func panicked(value any) *Failure {
	err, ok := value.(error)
	if !ok {
		err = errors.New(fmt.Sprint(value))
	}
	return &Failure{Err: fmt.Errorf("panic: %w", err), Stack: debug.Stack()}
}
