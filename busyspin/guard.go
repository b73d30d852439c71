package busyspin

import (
	"runtime"
	"sync"
)

var guardErr = sync.OnceValue(checkGuard)

// Guard returns nil if spinning and yielding waiters are guarded against the Go scheduler's
// preemption in this program, and otherwise says why not.
func Guard() error { return guardErr() }

// spareProcessors are kept for the goroutines that are not guarded.
const spareProcessors = 2

var guarded struct {
	sync.Mutex
	count int
}

func reserveProcessor() {
	guarded.Lock()
	defer guarded.Unlock()
	guarded.count++
	// Setting it, even to the same value, also stops the runtime from lowering it when the
	// process's CPU mask shrinks.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), guarded.count+spareProcessors))
}

func releaseProcessor() {
	guarded.Lock()
	defer guarded.Unlock()
	guarded.count--
}
