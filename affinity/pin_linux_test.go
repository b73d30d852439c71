package affinity

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/spindle/spindle/internal/testenv"
)

const childCPUs = "AFFINITY_TEST_CPUS"

// inChild runs the test in a process of its own, since masks outlive a test. The child gets two
// CPUs to use. If narrow, it starts with only the first in its mask, as under isolcpus.
func inChild(t *testing.T, narrow bool, test func(home, hot int)) {
	if pair := cpus(os.Getenv(childCPUs)); !pair.empty() {
		test(pair.first(), pair.last())
		return
	}
	mask := current(t)
	if mask.Len() < 2 {
		testenv.Missing(t, "two CPUs")
	}
	cmd := exec.Command(os.Args[0], "-test.v", "-test.timeout=1m", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childCPUs+"="+NewCPUSet(mask.first(), mask.last()).String())
	var wg sync.WaitGroup
	wg.Go(func() {
		if narrow {
			pin(t, mask.first())
		}
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
			t.Errorf("child: %v\n%s", err, out)
		}
	})
	wg.Wait()
}

func current(t *testing.T) CPUSet {
	mask, err := Current()
	if err != nil {
		t.Error(err)
	}
	return mask
}

func pin(t *testing.T, cpu int) {
	if err := Pin(cpu); err != nil {
		t.Error(err)
	} else if got := current(t); got != NewCPUSet(cpu) {
		t.Errorf("pinned to CPU %d, but the mask is %s", cpu, got)
	}
}

func confine(t *testing.T, cpu int) {
	if err := Confine(NewCPUSet(cpu)); err != nil {
		t.Fatal(err)
	}
}

// holdThreads makes the runtime start n threads, and returns when they run. They last for the test.
func holdThreads(t *testing.T, n int) {
	var started sync.WaitGroup
	for range n {
		started.Add(1)
		go func() {
			runtime.LockOSThread()
			started.Done()
			<-t.Context().Done()
		}()
	}
	started.Wait()
}

// startStage pins a thread that then starts goroutines which need new threads. It returns its id.
func startStage(t *testing.T, cpu int) int {
	tid := make(chan int)
	go func() {
		pin(t, cpu)
		holdThreads(t, 8)
		tid <- unix.Gettid()
		<-t.Context().Done()
	}()
	return <-tid
}

// wantAlone asks /proc, not this package, which threads may run on cpu.
func wantAlone(t *testing.T, stage, cpu int) {
	t.Helper()
	tids, err := threadIDs()
	if err != nil || len(tids) < 10 {
		t.Fatalf("%d threads, error %v", len(tids), err)
	}
	tasks := tree{fs: os.DirFS(taskDir)}
	for _, tid := range tids {
		for _, line := range tasks.lines(strconv.Itoa(tid) + "/status") {
			if list, ok := strings.CutPrefix(line, "Cpus_allowed_list:"); ok && cpus(list).Contains(cpu) != (tid == stage) {
				t.Errorf("thread %d has the mask %s, while the stage on CPU %d is thread %d", tid, cpus(list), cpu, stage)
			}
		}
	}
}

func TestOnlyTheStageRunsOnItsCPU(t *testing.T) {
	inChild(t, false, func(home, hot int) {
		runtime.GOMAXPROCS(4)
		holdThreads(t, 8)
		confine(t, home)
		stage := startStage(t, hot)
		holdThreads(t, 16)
		runtime.GC()
		wantAlone(t, stage, hot)
	})
}

func TestConfineSparesPinnedThreads(t *testing.T) {
	inChild(t, false, func(home, hot int) {
		stage := startStage(t, hot)
		confine(t, home)
		wantAlone(t, stage, hot)
	})
}

func TestConfineCatchesThreadsBeingBorn(t *testing.T) {
	inChild(t, false, func(home, hot int) {
		runtime.GOMAXPROCS(4)
		stage := startStage(t, hot)
		for range 8 {
			if err := Confine(NewCPUSet(home, hot)); err != nil {
				t.Fatal(err)
			}
			var breeders sync.WaitGroup
			for range 3 {
				breeders.Go(func() {
					for range 15 {
						holdThreads(t, 1)
					}
				})
			}
			holdThreads(t, 1)
			confine(t, home)
			breeders.Wait()
			wantAlone(t, stage, hot)
		}
	})
}

func TestConfineReturnsBesideBusyThreads(t *testing.T) {
	inChild(t, false, func(home, _ int) {
		runtime.GOMAXPROCS(4)
		var stop atomic.Bool
		running, mask := make(chan struct{}), make(chan CPUSet)
		go func() {
			runtime.LockOSThread()
			close(running)
			for !stop.Load() {
				runtime.KeepAlive(mask)
			}
			mask <- current(t)
		}()
		<-running
		confine(t, home)
		stop.Store(true)
		if got := <-mask; got != NewCPUSet(home) {
			t.Errorf("the busy thread has the mask %s, want %d", got, home)
		}
	})
}

func TestPinOutsideTheStartingMask(t *testing.T) {
	inChild(t, true, func(home, hot int) {
		m, err := Discover("")
		if err != nil {
			t.Fatal(err)
		}
		if runtime.NumCPU() != 1 || m.Inherited != NewCPUSet(home) || !m.Allowed.Contains(hot) {
			t.Fatalf("NumCPU %d, inherited %s, allowed %s", runtime.NumCPU(), m.Inherited, m.Allowed)
		}
		r := pipeline
		r.Granted, m.Quota = NewCPUSet(hot), 0
		if p := checkedPlan(t, m, r); p.Threads[0].CPU != hot || p.Housekeeping != NewCPUSet(home) {
			t.Fatalf("the plan is %s", summary(p))
		}
		wantAlone(t, startStage(t, hot), hot)
	})
}

func TestRefusedCPUs(t *testing.T) {
	inChild(t, false, func(_, _ int) {
		before := current(t)
		for _, err := range []error{Pin(MaxCPUs - 1), Confine(NewCPUSet(MaxCPUs - 1))} {
			if !errors.Is(err, unix.EINVAL) || !strings.Contains(err.Error(), "cpuset") {
				t.Errorf("got the error %v for an absent CPU", err)
			}
		}
		if Pin(Unpinned) == nil || Pin(MaxCPUs) == nil || Confine(CPUSet{}) == nil {
			t.Error("accepted an impossible CPU, or none")
		}
		if after := current(t); after != before {
			t.Errorf("the mask went from %s to %s", before, after)
		}
	})
}

func TestKernelMaskHoldsEveryCPU(t *testing.T) {
	set := cpus("0,63-64,1023-1024,8191")
	if m := toKernel(set); m.cpus() != set || m[0]&1 == 0 || m[len(m)-1] == 0 {
		t.Errorf("%s came back as %s", set, m.cpus())
	}
}
