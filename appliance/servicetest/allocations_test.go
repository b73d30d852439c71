package servicetest

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/internal/testenv"
)

// onNewKey is a branch that the same input does not take twice.
func onNewKey(from int64, do func(*shop, *Put)) flaw {
	return flaw{onPut: func(s *shop, _ *service.Context, p *Put, _ *Stock) {
		if p.Key >= from && p.Key > s.number {
			s.number = p.Key
			do(s, p)
		}
	}}
}

func twelveKeys(k *Kit) {
	for key := range int64(12) {
		put(k, key+1, 100) // At sequence key+4.
	}
}

func TestAllocationsAreCaught(t *testing.T) {
	testenv.Slow(t)
	for name, c := range map[string]struct {
		flaw
		history func(*Kit)
		want    string
	}{
		"one byte, once": {onNewKey(12, func(s *shop, _ *Put) { s.value = new(byte) }), twelveKeys, `sequence 15 .*not the growth.*allocations_test.go:\d+.*shop_test.go:\d+, in servicetest.\(\*shop\).put\nThat`},
		"an error":       {onNewKey(2, func(s *shop, p *Put) { s.value = fmt.Errorf("key %d", p.Key) }), day, `sequence 5 .*fmt.`},
		"a passing slice": {onNewKey(7, func(s *shop, p *Put) {
			s.list = make([]int64, p.Count)
			s.list = nil
		}), twelveKeys, `sequence 10 .*does not keep`},
		"a slice for each key": {onNewKey(3, func(s *shop, p *Put) { s.lists[p.Key] = make([]int64, 4) }), twelveKeys, `sequence 6 .*same size, 10 times`},
		"a map of big values":  {onNewKey(1, func(s *shop, p *Put) { s.big[p.Key] = [20]int64{} }), day, `sequence 4 .*over 128 bytes`},
		"in a query":           {flaw{onGet: func(s *shop, r *Stock) { s.list = slices.Clone([]int64{r.Key, 2, 3}) }}, day, `the query after sequence 5 .*each of 256`},
		"in a timer":           {flaw{onExpire: func(s *shop) { s.list = make([]int64, 1000) }}, day, `sequence 8 .*each of 256`},
		"in a followed event":  {flaw{onArrive: func(s *shop) { s.list = append([]int64(nil), 1, 2, 3) }}, day, `sequence 7 .*each of 256`},
	} {
		t.Run(name, func(t *testing.T) {
			expect(t, failure(t, c.flaw, checked(c.history)), `a handler allocates at `+c.want)
		})
	}
}

// Other goroutines allocate all the while, and some of them are in a Check that fails.
func TestGrowthIsNoFault(t *testing.T) {
	testenv.Slow(t)
	var noise sync.WaitGroup
	var stop atomic.Bool
	defer noise.Wait()
	defer stop.Store(true)
	noise.Go(func() {
		for !stop.Load() {
			if failure(t, flaw{onExpire: func(s *shop) { s.value = new(int64) }}, checked(day)) == "" {
				t.Error("an allocation was missed")
			}
		}
	})
	for name, grow := range map[string]func(*shop, *Put){
		"append": func(s *shop, p *Put) { s.list = append(s.list, p.Key) },
		"many appends": func(s *shop, _ *Put) {
			for i := range int64(100) {
				s.list = append(s.list, i)
			}
		},
		"a slice of each key": func(s *shop, p *Put) { s.lists[p.Key%5] = append(s.lists[p.Key%5], 1) },
		"slices.Grow":         func(s *shop, _ *Put) { s.list = append(slices.Grow(s.list, 3), 1) },
		"doubling by hand": func(s *shop, _ *Put) {
			if len(s.list) == cap(s.list) {
				s.list = append(make([]int64, 0, 2*len(s.list)+1), s.list...)
			}
			s.list = append(s.list, 1)
		},
		"chunks": func(s *shop, _ *Put) {
			if s.number++; s.number%10 == 0 {
				s.value = new([512]int64)
			}
		},
	} {
		f := flaw{onPut: func(s *shop, _ *service.Context, p *Put, _ *Stock) { grow(s, p) }}
		if message := failure(t, f, checked(twelveKeys)); message != "" {
			t.Errorf("%s: %s", name, message)
		}
	}
}
