package affinity

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	taskDir = "/proc/self/task"
	// maxSweeps bounds Confine. It needs a handful, unless something else keeps changing masks.
	maxSweeps = 100
	// maxCloneWait bounds the wait for a thread that is runnable but gets no CPU time.
	maxCloneWait = 2 * time.Second
)

var (
	masksMu sync.Mutex // Serialises Pin and Confine, and guards pins.
	pins    = map[int]CPUSet{}
)

func pinThread(cpu int) error {
	masksMu.Lock()
	defer masksMu.Unlock()
	if err := setMask(0, NewCPUSet(cpu)); err != nil {
		return err
	}
	forgetEndedThreads()
	pins[unix.Gettid()] = NewCPUSet(cpu)
	return nil
}

// forgetEndedThreads goes by the mask, since the kernel reuses thread ids.
func forgetEndedThreads() {
	maps.DeleteFunc(pins, func(tid int, pinned CPUSet) bool {
		mask, err := getMask(tid)
		return err != nil || mask != pinned
	})
}

// confineThreads sweeps until nothing moves. A thread that has yet to move can bear another with
// the old mask, and the listing can skip a thread when a neighbour ends, so two sweeps must agree.
func confineThreads(cpus CPUSet) error {
	runtime.LockOSThread() // So that this thread is known not to be in clone.
	defer runtime.UnlockOSThread()
	masksMu.Lock()
	defer masksMu.Unlock()
	forgetEndedThreads()
	quietSweeps := 0
	for range maxSweeps {
		moved, err := sweep(cpus)
		if err != nil {
			return err
		}
		if len(moved) > 0 {
			quietSweeps = 0
			awaitClones(moved)
		} else if quietSweeps++; quietSweeps == 2 {
			return nil
		}
	}
	return errors.New("the threads' masks keep changing: stop whatever else sets their affinity")
}

// sweep sets the mask of each thread that is not pinned, and returns those whose mask changed.
func sweep(cpus CPUSet) (moved []int, err error) {
	tids, err := threadIDs()
	if err != nil {
		return nil, err
	}
	for _, tid := range tids {
		if _, pinned := pins[tid]; pinned {
			continue
		}
		changed, err := move(tid, cpus)
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return nil, err
		}
		if changed {
			moved = append(moved, tid)
		}
	}
	return moved, nil
}

// move compares the masks before and after, because the kernel drops CPUs that are not allowed.
func move(tid int, cpus CPUSet) (changed bool, err error) {
	before, err := getMask(tid)
	if err != nil || before == cpus {
		return false, err
	}
	if err := setMask(tid, cpus); err != nil {
		return true, err
	}
	after, err := getMask(tid)
	return after != before, err
}

func threadIDs() ([]int, error) {
	entries, err := os.ReadDir(taskDir)
	if err != nil {
		return nil, fmt.Errorf("list its threads; mount proc on /proc: %w", err)
	}
	var tids []int
	for _, entry := range entries {
		if tid, err := strconv.Atoi(entry.Name()); err == nil {
			tids = append(tids, tid)
		}
	}
	return tids, nil
}

// awaitClones waits until none of the threads can still be in a clone that began before it moved.
// Clone copies the mask some time before the child shows in /proc, so the next sweep could miss it.
// A thread is past that once it sleeps, ends, or has run for far longer than a clone takes.
func awaitClones(tids []int) {
	const enoughTicks = 2 // At least 10 ms.
	started := map[int]int{}
	for _, tid := range tids {
		if ticks, running := threadState(tid); running && tid != unix.Gettid() {
			started[tid] = ticks
		}
	}
	for deadline := time.Now().Add(maxCloneWait); len(started) > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond) // The kernel has no event for this.
		maps.DeleteFunc(started, func(tid, startTicks int) bool {
			ticks, running := threadState(tid)
			return !running || ticks-startTicks >= enoughTicks
		})
	}
}

// threadState returns a thread's CPU time in clock ticks, and whether it is runnable or waiting
// inside the kernel.
func threadState(tid int) (ticks int, running bool) {
	stat, _ := os.ReadFile(fmt.Sprintf("%s/%d/stat", taskDir, tid)) // Empty once the thread has ended.
	// The state, then ten other fields, then utime and stime follow the name, which is in brackets.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) < 13 {
		return 0, false
	}
	user, _ := strconv.Atoi(fields[11])
	system, _ := strconv.Atoi(fields[12])
	return user + system, fields[0] == "R" || fields[0] == "D"
}
