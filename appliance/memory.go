package appliance

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// garbageAllowance is the least that the heap may grow between collections, in bytes.
const garbageAllowance = 64 << 20

// collectRarely turns the collector off under a memory limit, unless the operator has set GOGC or
// GOMEMLIMIT. A collection stalls every stage, and one that is on runs every two minutes even
// without garbage.
func collectRarely() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(-1)
		runtime.GC()
		followLiveHeap()
	}
}

// followLiveHeap sets the limit now and after each collection, because a fixed one that the
// service outgrew would keep the collector running.
func followLiveHeap() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetMemoryLimit(int64(live[0].Value.Uint64()*3/2 + garbageAllowance))
	runtime.AddCleanup(new([64]byte), func(struct{}) { followLiveHeap() }, struct{}{})
}
