// Package ring is a Disruptor: a preallocated ring of events that producers fill in place and
// that a graph of consumers reads in order, without locks, copies or allocation.
//
// Make a ring, wire it, start it, and publish:
//
//	r, err := ring.New[Order](1 << 16)
//	r.Handle(journal, replicate).Then(logic)
//	p := r.Producer(nil)
//	r.Start()
//
//	seq, err := p.Claim(1)
//	if err != nil {
//		return err
//	}
//	*r.At(seq) = order
//	p.Publish(seq, 1)
//
//	r.Close()
//	err = r.Wait()
//
// Events are numbered from 0 by 64-bit sequences. Every consumer sees every event, once those
// that it was wired after are done with it, and a slot is reused only when all are done.
//
// There are three kinds of consumer. A [Handler] gets a goroutine of its own, and takes events
// one by one or, fastest, as slices. A [Poller] is
// driven by hand, so that one thread can serve several. A [Reader] never holds the producer
// back, and is told when it has been lapped.
//
// [Ring.Producer] is for one goroutine and needs no atomic read-modify-write.
// [Ring.SharedProducer] is for any number, and claims by compare-and-swap. [Records] is the
// same ring for byte strings of varying length.
//
// A [Waiter] says what a goroutine does when it cannot go on. The default suits a shared
// machine; package busyspin has those for dedicated cores.
//
// Wiring happens on one goroutine before Start. Mistakes in it panic.
// The package builds for amd64 and arm64.
package ring
