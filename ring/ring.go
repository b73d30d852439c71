package ring

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Limits of a ring.
const (
	MaxSlots = 1 << 30
	MaxBytes = 1 << 36
)

const (
	maxBatchEvents = 1 << 10
	maxBatchBytes  = 64 << 10
)

var (
	// ErrFull is the ordinary result of a TryClaim that would have had to wait.
	ErrFull = errors.New("ring is full")
	// ErrClosed is the result of a claim on a ring that was closed, or halted by a handler.
	ErrClosed = errors.New("ring is closed")
)

// Ring holds events of one type.
type Ring[T any] struct{ graph[T] }

// New allocates a ring. size must be a power of two, within MaxSlots and MaxBytes.
func New[T any](size int) (*Ring[T], error) {
	if size < 1 || size > MaxSlots || bits.OnesCount(uint(size)) != 1 {
		return nil, fmt.Errorf("ring of %d slots: use a power of two from 1 to %d", size, MaxSlots)
	}
	var event T
	if each := int(unsafe.Sizeof(event)); each > MaxBytes/size {
		return nil, fmt.Errorf("ring of %d slots of %d bytes: use at most %d bytes in all", size, each, MaxBytes)
	}
	r := new(Ring[T])
	r.init(size, 0)
	return r, nil
}

// Slice returns the slots from one sequence up to another, or up to the end of the ring's
// memory if that comes first. The caller must own them, by a claim or by polling.
func (r *Ring[T]) Slice(from, to uint64) []T { return r.slice(from, to) }

// graph is what rings and record rings share: the slots, the wiring and the life cycle.
type graph[T any] struct {
	slots      []T
	mask       uint64
	overhang   uint64 // Slots after the last, for a record that wraps. Zero for fixed events.
	batchLimit uint64 // In sequences.
	lifecycle
	handlers []*runner[T]
	pollers  []*Poller[T]
}

func (r *graph[T]) init(size, overhang int) {
	r.slots = make([]T, size+overhang)
	clear(r.slots) // Takes the page faults now, instead of during the first lap.
	r.size, r.mask, r.overhang = uint64(size), uint64(size-1), uint64(overhang)
	if r.batchLimit = min(r.size/4+1, maxBatchEvents); overhang > 0 {
		r.batchLimit = min(r.size/4+1, maxBatchBytes/RecordHeaderSize)
	}
	r.memory, r.slotSize = unsafe.Pointer(&r.slots[0]), uint64(unsafe.Sizeof(r.slots[0]))
	r.stride = strideBytes / max(r.slotSize, 1)
	r.end.Store(math.MaxUint64)
}

// At returns the slot of a sequence. The caller must own it, by a claim or by polling.
func (r *graph[T]) At(seq uint64) *T { return &r.slots[seq&r.mask] }

func (r *graph[T]) slice(from, to uint64) []T {
	first := from & r.mask
	end := min(first+to-from, r.size)
	return r.slots[first:end:end]
}

// width returns how many sequences an event takes up.
func (r *graph[T]) width(event *T) uint64 {
	if r.overhang == 0 {
		return 1
	}
	return (*Record)(unsafe.Pointer(event)).Slots()
}

// Start ends the wiring, allows claims, and starts a goroutine for each handler.
func (r *graph[T]) Start() {
	r.mustBeWiring()
	for _, p := range r.pollers {
		if len(p.upstream) == 1 {
			p.source = &p.upstream[0].at
		} else if len(p.upstream) == 0 && r.ends == nil {
			p.source = &r.published.at
		}
	}
	r.seal()
	for _, h := range r.handlers {
		r.running.Go(h.run)
	}
}

// lifecycle takes a ring from wiring through running to its end.
type lifecycle struct {
	started    atomic.Bool
	end        atomic.Uint64 // Handlers stop here.
	failure    atomic.Pointer[Failure]
	producer   *Producer
	consumers  []*cursor
	everyone   sleepers
	ownWaiters []Waiter // Those of handlers.
	running    sync.WaitGroup
	sequencer
}

func (r *lifecycle) mustBeWiring() {
	if r.started.Load() {
		panic("ring: already started; wire everything first, and call Start once")
	}
}

func (r *lifecycle) seal() {
	for i, w := range r.ownWaiters {
		if slices.Contains(r.ownWaiters[:i], w) || r.producer != nil && r.producer.waiter == w {
			panic("ring: a handler shares its Waiter with another goroutine; give each its own")
		}
	}
	for _, c := range r.consumers {
		if !c.followed {
			r.gates = append(r.gates, c)
		}
	}
	if p := r.producer; p != nil {
		for _, c := range r.gates {
			c.sleepers.add(p.waiter)
		}
		if r.ends == nil && len(r.published.sleepers) == 0 {
			p.cursor = &r.published.at
		}
	}
	r.started.Store(true)
}

// Drain waits until every handler and poller is done with all that was published before the
// call. It ends early with ctx, or with the [Failure] that halted the ring.
func (r *lifecycle) Drain(ctx context.Context) error {
	target := r.head()
	for attempt := 0; slowest(r.consumers) < min(target, r.end.Load()); attempt++ {
		if err := errors.Join(r.err(), ctx.Err()); err != nil {
			return err
		}
		backOff(attempt)
	}
	return r.err()
}

// Close refuses further claims, those that are waiting included, and lets each handler stop
// once it is done with all that was published before the call. It does not wait, so any
// goroutine may call it, a handler too, and more than once.
//
// Every claim of a shared producer that succeeded is handled. An exclusive producer's event
// may be left unhandled if it is published while another goroutine closes the ring.
func (r *lifecycle) Close() {
	if r.producer != nil {
		r.producer.closed.Store(true)
	}
	if r.ends != nil {
		r.frontier.Or(closedBit)
	}
	r.endAt(r.head())
}

// halt closes the ring, and lets no handler wait for what the failed one has not released.
func (r *lifecycle) halt(f *Failure, released uint64) {
	r.failure.CompareAndSwap(nil, f)
	r.endAt(released)
	r.Close()
}

func (r *lifecycle) endAt(seq uint64) {
	for end := r.end.Load(); seq < end && !r.end.CompareAndSwap(end, seq); {
		end = r.end.Load()
	}
	r.everyone.wake()
}

// Wait returns when every handler has stopped, which takes a Close or a halt. The error is the
// [Failure] that halted the ring, if any.
func (r *lifecycle) Wait() error {
	r.running.Wait()
	return r.err()
}

func (r *lifecycle) err() error {
	if f := r.failure.Load(); f != nil {
		return f
	}
	return nil
}

// Backlog returns how many slots the slowest handler or poller has yet to finish. Any
// goroutine may call it after Start.
func (r *lifecycle) Backlog() int {
	consumed := slowest(r.gates)
	head := r.head()
	return int(min(head-min(consumed, head), r.size))
}
