// Package busyspin runs polling loops: what a thread does while it has no work, and a runner
// that drives stages and counts what they do.
//
// A [Waiter] is called after every poll. It follows one [Strategy], after an optional backoff:
//
//	spin for Options.SpinFor, yield for Options.YieldFor, then spin, yield, block or sleep
//
// It serves as a ring's Waiter, or in any loop of your own. A [Runner] is such a loop, over one
// or more stages. Pin its goroutine first, with package affinity, if it has a core to itself.
//
// A Waiter is for a goroutine that deserves a thread. It keeps its Go processor while it waits,
// even asleep, so NewWaiter raises GOMAXPROCS, if need be, to one for each Waiter and two more.
// Ordinary goroutines do better with the ring's default waiter.
//
// # The guard
//
// Go's runtime takes the processor from any goroutine that has run for 10 ms, and a goroutine
// that is locked to its thread then stalls for about 150 µs. A Waiter that spins or yields
// prevents this, by advancing in each Wait the counter that the runtime watches. So call Wait at
// least every 10 ms, busy or not: a ring's handler does after each batch, but a producer must do
// so itself. Collections, profiles and traces still work, since they interrupt by other means; a
// collection stalls every goroutine, so keep garbage low.
//
// The counter is private to the runtime. The guard is therefore built only for amd64 and the
// Go versions whose layout a test has checked, and verifies itself before use. [Guard] says
// whether it works here, and Options.NoGuard turns it off.
package busyspin
