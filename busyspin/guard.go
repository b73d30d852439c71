package busyspin

import (
	"runtime"
	"sync"
)

var guardErr = sync.OnceValue(checkGuard)

// Guard returns nil if spinning and yielding waiters are guarded against the Go scheduler's
// preemption in this program, and otherwise says why not.
func Guard() error { return guardErr() }

// spareProcessors are kept for the goroutines that have no Waiter.
const spareProcessors = 2

var waiters struct {
	sync.Mutex
	count int
}

func reserveProcessor() {
	waiters.Lock()
	defer waiters.Unlock()
	waiters.count++
	// Setting it, even to the same value, also stops the runtime from lowering it when the
	// process's CPU mask shrinks.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), waiters.count+spareProcessors))
}

func releaseProcessor() {
	waiters.Lock()
	defer waiters.Unlock()
	waiters.count--
}
