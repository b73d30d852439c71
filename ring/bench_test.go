package ring_test

import (
	"testing"

	"github.com/spindle/spindle/ring"
)

// These measure the instructions alone, on one goroutine. `spindle bench ring` measures between cores.

func BenchmarkClaimAndPublish(b *testing.B) {
	r := newRing[int](b, 1<<10)
	p := r.Producer(nil)
	r.Start()
	for n := range b.N {
		if seq, err := p.Claim(1); err == nil {
			*r.At(seq) = n
			p.Publish(seq, 1)
		}
	}
}

func BenchmarkHandle(b *testing.B) {
	const batch = 1 << 14
	r, sum := newRing[int](b, 4*batch), 0
	r.Handle(&ring.Handler[int]{Event: func(_ uint64, n *int, _ bool) error {
		sum += *n
		return nil
	}})
	p := r.Producer(nil)
	r.Start()
	for n := 0; n < b.N; n += batch {
		first, _ := p.Claim(batch)
		p.Publish(first, batch)
	}
	r.Close()
	must(b, r.Wait())
}
