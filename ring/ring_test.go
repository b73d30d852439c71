package ring_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/spindle/spindle/ring"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRing[T any](t testing.TB, size int) *ring.Ring[T] {
	t.Helper()
	r, err := ring.New[T](size)
	must(t, err)
	return r
}

// eachProducer runs a test with each kind of producer.
func eachProducer[T any](t *testing.T, size int, test func(*testing.T, *ring.Ring[T], *ring.Producer)) {
	t.Run("exclusive", func(t *testing.T) {
		r := newRing[T](t, size)
		test(t, r, r.Producer(nil))
	})
	t.Run("shared", func(t *testing.T) {
		r := newRing[T](t, size)
		test(t, r, r.SharedProducer())
	})
}

func publish[T any](r *ring.Ring[T], p *ring.Producer, event T) error {
	seq, err := p.Claim(1)
	if err == nil {
		*r.At(seq) = event
		p.Publish(seq, 1)
	}
	return err
}

func handler[T any](f func(seq uint64, event *T)) *ring.Handler[T] {
	return &ring.Handler[T]{Event: func(seq uint64, event *T, _ bool) error {
		f(seq, event)
		return nil
	}}
}

func stressCount() int {
	if testing.Short() {
		return 30_000
	}
	return 500_000
}

func TestSizesAreChecked(t *testing.T) {
	for _, size := range []int{-1, 0, 3, ring.MaxSlots * 2} {
		if _, err := ring.New[int](size); err == nil || !strings.Contains(err.Error(), "power of two") {
			t.Errorf("size %d: %v", size, err)
		}
	}
	if _, err := ring.New[[4096]byte](ring.MaxSlots); err == nil {
		t.Error("four tebibytes were accepted")
	}
}

func TestClaimsAndReleases(t *testing.T) {
	eachProducer(t, 8, func(t *testing.T, r *ring.Ring[int], p *ring.Producer) {
		c := r.Poller(nil)
		r.Start()
		for _, n := range []int{-1, 0, 9} {
			if _, err := p.Claim(n); err == nil || !strings.Contains(err.Error(), "from 1 to") {
				t.Errorf("claim of %d: %v", n, err)
			}
		}
		first, err := p.TryClaim(6)
		must(t, err)
		if from, to := c.Available(); from != to {
			t.Errorf("%d to %d is available before it is published", from, to)
		}
		p.Publish(first, 6)
		if _, err := p.TryClaim(3); !errors.Is(err, ring.ErrFull) || r.Backlog() != 6 {
			t.Errorf("3 slots of 2: %v, with a backlog of %d", err, r.Backlog())
		}
		c.Available()
		c.Release(1)
		if first, err = p.TryClaim(3); err != nil || first != 6 {
			t.Fatalf("3 slots of 3: %d, %v", first, err)
		}
		p.Publish(first, 3)
		if from, to := c.Available(); from != 1 || to != 9 || len(r.Slice(from, to)) != 7 || cap(r.Slice(8, to)) != 1 {
			t.Errorf("available: %d to %d", from, to)
		}
	})
}

func TestSharedClaimsAppearInOrder(t *testing.T) {
	r := newRing[int](t, 8)
	p, c := r.SharedProducer(), r.Poller(nil)
	r.Start()
	first, _ := p.Claim(2)
	second, _ := p.Claim(3)
	p.Publish(second, 3)
	if _, to := c.Available(); to != 0 {
		t.Errorf("available up to %d, past an unpublished claim", to)
	}
	p.Publish(first, 2)
	if _, to := c.Available(); to != 5 {
		t.Errorf("available up to %d", to)
	}
}

func TestTheLastEventOfEachBatchIsMarked(t *testing.T) {
	r := newRing[int](t, 64)
	var ends []uint64
	r.Handle(&ring.Handler[int]{Event: func(seq uint64, _ *int, end bool) error {
		if end {
			ends = append(ends, seq)
		}
		return nil
	}})
	p := r.Producer(nil)
	r.Start()
	for _, n := range []int{5, 1, 20} {
		first, _ := p.Claim(n)
		p.Publish(first, n)
		must(t, r.Drain(t.Context()))
	}
	r.Close()
	if want := []uint64{4, 5, 22, 25}; !slices.Equal(ends, want) { // A batch is cut after a quarter of the ring.
		t.Errorf("batches end at %v, want %v", ends, want)
	}
}

// Each consumer reads plain fields that its upstream wrote, so the race detector checks the order.
func TestStressGraph(t *testing.T) {
	type event struct{ n, a, b, c, d, polled int }
	eachProducer(t, 64, func(t *testing.T, r *ring.Ring[event], p *ring.Producer) {
		left := r.Handle(handler(func(_ uint64, e *event) { e.a = e.n }), handler(func(_ uint64, e *event) { e.b = e.n })).
			Then(handler(func(_ uint64, e *event) { e.c = e.a + e.b }))
		right := r.Handle(handler(func(_ uint64, e *event) { e.d = e.n })).Poller(nil)
		seen, wrong := 0, 0
		left.And(right.Group).Then(handler(func(seq uint64, e *event) {
			if e.n != seen || seq != uint64(seen) || e.c+e.polled != 3*seen {
				wrong++
			}
			seen++
		}))
		r.Start()
		var polling sync.WaitGroup
		polling.Go(func() {
			for done := 0; done < stressCount(); runtime.Gosched() {
				done += right.Poll(func(_ uint64, e *event, _ bool) { e.polled = e.d })
			}
		})
		for n := range stressCount() {
			must(t, publish(r, p, event{n: n}))
		}
		r.Close()
		polling.Wait()
		if err := r.Wait(); err != nil || seen != stressCount() || wrong > 0 {
			t.Errorf("%d events, %d of them wrong: %v", seen, wrong, err)
		}
	})
}

func TestStressManyProducers(t *testing.T) {
	const producers = 4
	type event struct{ from, n int }
	r := newRing[event](t, 32)
	var next [producers]int
	wrong := 0
	r.Handle(handler(func(_ uint64, e *event) {
		if e.n != next[e.from] {
			wrong++
		}
		next[e.from]++
	}))
	p := r.SharedProducer()
	r.Start()
	var producing sync.WaitGroup
	each := stressCount() / 12 * 3
	for from := range producers {
		producing.Go(func() {
			for n, batch := 0, 1+from%2*2; n < each; n += batch {
				first, _ := p.Claim(batch)
				for i := range batch {
					*r.At(first + uint64(i)) = event{from, n + i}
				}
				p.Publish(first, batch)
			}
		})
	}
	producing.Wait()
	r.Close()
	if err := r.Wait(); err != nil || wrong > 0 || next != [producers]int{each, each, each, each} {
		t.Errorf("got %v of %d each, %d out of order: %v", next, each, wrong, err)
	}
}

func TestStartPublishAndCloseOnOneProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for round := range 10_000 {
		r, seen := newRing[int](t, 4), 0
		r.Handle(handler(func(uint64, *int) {})).Then(handler(func(uint64, *int) { seen++ }))
		p := r.Producer(nil)
		r.Start()
		for range round % 7 {
			must(t, publish(r, p, 0))
		}
		r.Close()
		if err := r.Wait(); err != nil || seen != round%7 {
			t.Fatalf("round %d: %d events arrived: %v", round, seen, err)
		}
	}
}

func TestCloseFreesABlockedProducer(t *testing.T) {
	eachProducer(t, 2, func(t *testing.T, r *ring.Ring[int], p *ring.Producer) {
		r.Poller(nil) // Never polled.
		r.Start()
		result := make(chan error)
		go func() { result <- errors.Join(publish(r, p, 0), publish(r, p, 1), publish(r, p, 2)) }()
		for r.Backlog() < 2 {
			runtime.Gosched()
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := r.Drain(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("drain: %v", err)
		}
		r.Close()
		if err := <-result; !errors.Is(err, ring.ErrClosed) {
			t.Errorf("claim: %v", err)
		}
	})
}

func TestEverySharedClaimThatSucceedsIsHandled(t *testing.T) {
	for range stressCount() / 100 {
		r, seen := newRing[int](t, 8), int64(0)
		r.Handle(handler(func(seq uint64, _ *int) {
			if seen++; seq == 20 {
				r.Close() // From a handler, while claims race with it.
			}
		}))
		p := r.SharedProducer()
		r.Start()
		var published atomic.Int64
		var producing sync.WaitGroup
		for range 3 {
			producing.Go(func() {
				for publish(r, p, 0) == nil {
					published.Add(1)
				}
			})
		}
		producing.Wait()
		if err := r.Wait(); err != nil || seen != published.Load() {
			t.Fatalf("%d of %d were handled: %v", seen, published.Load(), err)
		}
	}
}

var errBad = errors.New("bad event")

func TestFailurePolicies(t *testing.T) {
	var notified []*ring.Failure
	notify := ring.Notify(func(f *ring.Failure) { notified = append(notified, f) })
	returns, panics := func() error { return errBad }, func() error { panic(errBad) }
	exits := func() error { runtime.Goexit(); return nil }
	for name, c := range map[string]struct {
		fail   func() error
		policy ring.Policy
		halts  bool
	}{
		"error halts": {returns, nil, true}, "panic halts": {panics, ring.Halt, true},
		"error skipped": {returns, ring.Skip, false}, "panic skipped": {panics, ring.Skip, false},
		"panic notified": {panics, notify, false}, "goexit": {exits, ring.Skip, true},
		"policy panics": {returns, func(*ring.Failure) bool { panic("worse") }, true},
	} {
		t.Run(name, func(t *testing.T) {
			const events, bad = 100, 10
			r, downstream := newRing[int](t, 4), 0
			r.Handle(&ring.Handler[int]{Name: "fragile", OnFailure: c.policy, Event: func(seq uint64, _ *int, _ bool) error {
				if seq == bad {
					return c.fail()
				}
				return nil
			}}).Then(handler(func(uint64, *int) { downstream++ }))
			p := r.Producer(nil)
			r.Start()
			var claimErr error
			for i := 0; i < events && claimErr == nil; i++ {
				claimErr = publish(r, p, i)
			}
			drainErr := r.Drain(t.Context())
			r.Close()
			failure, failed := errors.AsType[*ring.Failure](r.Wait())
			if failed != c.halts || errors.Is(claimErr, ring.ErrClosed) != c.halts || (drainErr != nil) != c.halts {
				t.Fatalf("wait: %v; claim: %v; drain: %v", failure, claimErr, drainErr)
			}
			if c.halts && (failure.Handler != "fragile" || failure.Sequence != bad || downstream > bad || downstream < bad-1) || !c.halts && downstream != events {
				t.Errorf("%v, and %d events went downstream", failure, downstream)
			}
		})
	}
	if len(notified) != 1 || !errors.Is(notified[0], errBad) || !strings.Contains(string(notified[0].Stack), "TestFailurePolicies") {
		t.Errorf("notified: %v", notified)
	}
}

func TestABatchHandlerGetsSlicesAndFailsWhole(t *testing.T) {
	r := newRing[int](t, 16)
	var got []string
	r.Handle(&ring.Handler[int]{
		Batch: func(first uint64, events []int) error {
			if got = append(got, fmt.Sprint(first, events)); first == 5 {
				return errBad
			}
			return nil
		},
		OnFailure: ring.Notify(func(f *ring.Failure) { got = append(got, fmt.Sprint("failed at ", f.Sequence)) }),
	})
	p := r.Producer(nil)
	r.Start()
	for range 4 {
		first, _ := p.Claim(5)
		for seq := first; seq < first+5; seq++ {
			*r.At(seq) = int(seq)
		}
		p.Publish(first, 5)
		must(t, r.Drain(t.Context()))
	}
	r.Close()
	want := []string{"0 [0 1 2 3 4]", "5 [5 6 7 8 9]", "failed at 5", "10 [10 11 12 13 14]", "15 [15]", "16 [16 17 18 19]"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// The speed of single events rests on this, and nothing else would notice its loss.
func TestTheUsualClaimAndPublishAreInlined(t *testing.T) {
	output, err := exec.Command("go", "build", "-gcflags=-m", ".").CombinedOutput()
	must(t, err)
	for _, name := range []string{"(*Producer).Claim", "(*Producer).TryClaim", "(*Producer).Publish", "publishAlone"} {
		if !strings.Contains(string(output), "can inline "+name+"\n") {
			t.Errorf("%s is too complex to inline", name)
		}
	}
}

func TestWhatAHandlerHasNotFlushedStaysUpstream(t *testing.T) {
	r, downstream := newRing[int](t, 64), 0
	poller := r.Handle(&ring.Handler[int]{Event: func(seq uint64, _ *int, endOfBatch bool) error {
		if endOfBatch && seq > 10 {
			return errBad
		}
		return nil
	}}).Then(handler(func(uint64, *int) { downstream++ })).Poller(nil)
	p, reader := r.Producer(nil), poller.Reader()
	r.Start()
	for range 2 {
		first, _ := p.Claim(10)
		p.Publish(first, 10)
		for r.Backlog() > 0 && !poller.Done() {
			poller.Poll(func(uint64, *int, bool) {})
			runtime.Gosched()
		}
	}
	read := 0
	for _, _, err := reader.Next(); !errors.Is(err, ring.ErrClosed); _, _, err = reader.Next() {
		read++
	}
	if failure, _ := errors.AsType[*ring.Failure](r.Wait()); failure.Sequence != 19 || downstream != 10 || read != 10 {
		t.Errorf("%v, with %d events downstream and %d read", failure, downstream, read)
	}
}

type idle struct{ ring.Waiter }

func (idle) Parks() bool { return false }

func TestAFailedSetupHalts(t *testing.T) {
	r := newRing[int](t, 4)
	h := handler(func(uint64, *int) {})
	h.Setup = func() error { return errBad }
	r.Handle(h, handler(func(uint64, *int) {}))
	r.Start()
	if err := r.Wait(); !errors.Is(err, errBad) {
		t.Error(err)
	}
}

func TestMisusePanicsWithTheCure(t *testing.T) {
	for want, misuse := range map[string]func(*ring.Ring[int]){
		"wire everything first": func(r *ring.Ring[int]) { r.Start(); r.Poller(nil) },
		"one shared producer":   func(r *ring.Ring[int]) { r.Producer(nil); r.Producer(nil) },
		"before Start":          func(r *ring.Ring[int]) { _, _ = r.Producer(nil).Claim(1) },
		"the poller owns":       func(r *ring.Ring[int]) { r.Poller(nil).Release(1) },
		"the producer holds":    func(r *ring.Ring[int]) { p := r.Producer(nil); r.Start(); p.Publish(0, 1) },
		"wait for ever":         func(r *ring.Ring[int]) { p := r.Producer(nil); r.Start(); _, _ = p.Claim(3); _, _ = p.Claim(2) },
		"give each its own": func(r *ring.Ring[int]) {
			h := handler(func(uint64, *int) {})
			h.Waiter = idle{}
			r.Handle(h, h)
			r.Start()
		},
		"needs an Event": func(r *ring.Ring[int]) { r.Handle(&ring.Handler[int]{}) },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got %s, want %s", got, want)
				}
			}()
			misuse(newRing[int](t, 4))
		}()
	}
}

func TestNothingAllocates(t *testing.T) {
	eachProducer(t, 16, func(t *testing.T, r *ring.Ring[[3]int], p *ring.Producer) {
		poller := r.Handle(handler(func(uint64, *[3]int) {})).Poller(nil)
		reader := r.Reader()
		records, err := ring.NewRecords(256, 40)
		must(t, err)
		writer, recordPoller := records.Writer(nil), records.Poller(nil)
		r.Start()
		records.Start()
		defer r.Close()
		allocations := testing.AllocsPerRun(5, func() {
			for range 1000 {
				_ = publish(r, p, [3]int{})
				for poller.Poll(func(uint64, *[3]int, bool) {}) == 0 {
					runtime.Gosched()
				}
				_, _, _ = reader.Next()
				for seq, _, err := writer.TryClaim(33); err == nil; seq, _, err = writer.TryClaim(33) {
					writer.Publish(seq)
				}
				recordPoller.Poll(func(uint64, *ring.Record, bool) {})
			}
		})
		if allocations > 0 {
			t.Errorf("%v allocations for 1,000 events", allocations)
		}
	})
}
