//go:build go1.26 && !go1.27

package busyspin

import (
	"errors"
	"runtime"
	"runtime/debug"
)

// The runtime's monitor preempts a goroutine only if its processor's schedtick has stood still
// for 10 ms. This file and its assembly are all that know where that field is:
//
//	g.m → m.p → p.schedtick
//
// TestGuardOffsets checks these offsets against the runtime's DWARF. To admit another Go
// version, widen the build constraints, here and in the files beside this one, and run it.
const (
	offsetGM         = 48
	offsetMCurg      = 184
	offsetMP         = 208
	offsetPSchedtick = 16
	offsetPM         = 48
)

// tick advances the calling goroutine's schedtick. The runtime never preempts assembly, so the
// processor is the caller's own throughout.
func tick()

// peekTick returns the calling goroutine's processor and its schedtick. The processor is 0 if
// m and p do not point back at g and m.
func peekTick() (processor uintptr, schedtick uint32)

// checkGuard only reads. It shows that the field is one that the scheduler itself advances.
func checkGuard() error {
	confirmed := make(chan bool)
	go func() { // A goroutine of its own, since the caller's may be locked to a thread.
		ok := false
		defer func() {
			_ = recover()
			confirmed <- ok
		}()
		debug.SetPanicOnFault(true)
		for try := 0; try < 1000 && !ok; try++ {
			processor, before := peekTick()
			runtime.Gosched()
			same, after := peekTick()
			ok = processor != 0 && same == processor && after-before-1 < 1<<20
		}
	}()
	if !<-confirmed {
		return errors.New("this Go runtime is not laid out as the guard expects: build with a stock Go 1.26")
	}
	return nil
}
