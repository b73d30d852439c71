package busyspin_test

import (
	"fmt"
	"log"
	"time"

	"github.com/spindle/spindle/busyspin"
	"github.com/spindle/spindle/ring"
)

// A stage that reads a ring. When idle it spins for 50 µs, yields for 1 ms, and then blocks until
// the producer wakes it.
func Example() {
	waiter, err := busyspin.NewWaiter(busyspin.Options{
		SpinFor: 50 * time.Microsecond, YieldFor: time.Millisecond, Strategy: busyspin.Block,
	})
	if err != nil {
		log.Fatal(err)
	}
	numbers, err := ring.New[int](64)
	if err != nil {
		log.Fatal(err)
	}
	defer waiter.Close()
	producer, poller := numbers.Producer(nil), numbers.Poller(waiter)
	numbers.Start()

	var runner *busyspin.Runner
	sum := 0
	add := func(_ uint64, n *int, _ bool) {
		if sum += *n; *n == 100 {
			runner.Stop()
		}
	}
	runner = busyspin.NewRunner(waiter, busyspin.StageFunc(func(int64) int { return poller.Poll(add) }))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		runner.Run() // On a core of its own, call affinity.Pin first.
	}()

	for n := 1; n <= 100; n++ {
		seq, _ := producer.Claim(1)
		*numbers.At(seq) = n
		producer.Publish(seq, 1)
	}
	<-stopped
	fmt.Println(sum, "from", runner.Counters()[0].Work, "events")
	// Output: 5050 from 100 events
}
