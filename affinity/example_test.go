package affinity_test

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"sync"

	"github.com/spindle/spindle/affinity"
)

// Plan for this machine and start a thread for each group of stages. With isolated CPUs each is
// pinned; without, there is one thread, and a warning says why.
func Example() {
	machine, err := affinity.Discover("")
	if err != nil {
		log.Fatal(err)
	}
	plan, err := affinity.NewPlan(machine, affinity.Request{Stages: []string{"decode", "match", "encode"}})
	if err != nil {
		log.Fatal(err)
	}

	runtime.GOMAXPROCS(len(plan.Threads) + 2)
	if err := affinity.Confine(plan.Housekeeping); err != nil {
		log.Print(err)
	}
	var threads sync.WaitGroup
	for _, thread := range plan.Threads {
		threads.Go(func() {
			if thread.CPU != affinity.Unpinned {
				if err := affinity.Pin(thread.CPU); err != nil {
					log.Fatal(err)
				}
			}
			mask, _ := affinity.Current()
			fmt.Println(thread.Stages, "wait by", thread.Wait, "on", mask)
		})
	}
	threads.Wait()
	fmt.Println(plan.Warnings)
}

// Three stages on a dedicated machine with three cores of two threads each.
func ExampleNewPlan() {
	machine := &affinity.Topology{}
	for id := range 6 {
		machine.CPUs = append(machine.CPUs, affinity.CPU{ID: id, Core: id % 3, L2: id % 3})
	}
	machine.Allowed = machine.Online()

	plan, err := affinity.NewPlan(machine, affinity.Request{
		Stages:    []string{"decode", "match", "encode"},
		Priority:  []string{"match"},
		Dedicated: true,
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := plan.Draw(os.Stdout, machine); err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Cmdline())
	// Output:
	// 1 socket, 1 NUMA node, 3 cores, 6 CPUs
	// └─ socket 0
	//    └─ node 0, L3 #0
	//       ├─ core        CPUs 0,3  housekeeping
	//       ├─ core        CPUs 1,4  [match] spin on CPU 1, sibling idle
	//       └─ core        CPUs 2,5  [decode + encode] spin on CPU 2, sibling idle
	//
	// decode, encode: spin on CPU 2
	//   has its own core, with sibling CPU 5 idle; in the pipeline's L3; fused because there is no other
	//   core to use
	// match: spin on CPU 1
	//   has its own core, with sibling CPU 4 idle; in the pipeline's L3
	// housekeeping: CPUs 0,3
	//
	// warning: 3 stages share 2 threads: each gets its own with 1 more core
	// isolcpus=managed_irq,domain,1-2,4-5 nohz_full=1-2,4-5 rcu_nocbs=1-2,4-5 irqaffinity=0,3
}

func ExampleParseCPUSet() {
	set, err := affinity.ParseCPUSet("0-3,8")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(set.CPUs(), set.Difference(affinity.NewCPUSet(0)))
	// Output: [0 1 2 3 8] 1-3,8
}
