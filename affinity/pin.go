package affinity

import (
	"errors"
	"fmt"
	"runtime"
)

// Pin locks the calling goroutine to its thread, and then restricts that thread to one CPU. The CPU
// need not be in the thread's present mask, only online and in the process's cpuset.
//
// The lock stays, even after an error, and the caller must not undo it: the runtime would hand the
// pinned thread to other goroutines. The thread ends when the goroutine does. Goroutines that it
// starts are not pinned, but a process that it starts inherits the one CPU.
func Pin(cpu int) error {
	// The runtime never clones a new thread from a locked one, so locking first keeps the mask private.
	runtime.LockOSThread()
	if !validCPU(cpu) {
		return fmt.Errorf("pin to CPU %d: choose a CPU from 0 to %d", cpu, MaxCPUs-1)
	}
	if err := pinThread(cpu); err != nil {
		return fmt.Errorf("pin to CPU %d: %w", cpu, err)
	}
	return nil
}

// Confine moves every thread of the process that [Pin] has not pinned, the caller's included, onto
// cpus. Threads made later inherit that mask, and so do those being born during the call. Any
// goroutine may call it, before or after Pin; call it first, and no other thread ever runs beside a
// stage. It needs /proc. After an error, some threads may have moved.
//
// Unless the program has set GOMAXPROCS, the runtime soon lowers it to suit the new mask.
func Confine(cpus CPUSet) error {
	if cpus.empty() {
		return errors.New("confine the process: the set is empty; name at least one CPU")
	}
	if err := confineThreads(cpus); err != nil {
		return fmt.Errorf("confine the process to %s: %w", cpus.phrase(), err)
	}
	return nil
}

// Current returns the calling thread's affinity mask, as the kernel reports it. Call it from a
// pinned goroutine to learn what that really got.
func Current() (CPUSet, error) {
	mask, err := currentMask()
	if err != nil {
		return CPUSet{}, fmt.Errorf("read the thread's affinity: %w", err)
	}
	return mask, nil
}
