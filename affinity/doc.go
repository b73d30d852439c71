// Package affinity decides which CPU runs each stage of a pipeline, and keeps the rest of the
// process off those CPUs.
//
// There are three steps, and each is usable alone:
//
//	Discover ─ Topology ─ NewPlan ─ Plan ─ Confine, then Pin
//
// [Discover] reads cores, caches, NUMA nodes, NICs, isolation and cgroup limits from Linux, or from
// a copy of another machine's /sys and /proc. [NewPlan] is a pure function that puts stages on
// threads and threads on CPUs, and gives a reason for each choice. [Confine] and [Pin] carry the
// plan out:
//
//	runtime.GOMAXPROCS(len(plan.Threads) + 2)
//	if err := affinity.Confine(plan.Housekeeping); err != nil {
//		return err
//	}
//	for _, thread := range plan.Threads {
//		go func() {
//			if thread.CPU != affinity.Unpinned {
//				if err := affinity.Pin(thread.CPU); err != nil {
//					log.Fatal(err)
//				}
//			}
//			run(thread.Stages, thread.Wait)
//		}()
//	}
//
// Set GOMAXPROCS yourself, as above. The runtime derives its default from the affinity mask and
// keeps following it, so under isolcpus or after Confine it counts the housekeeping CPUs alone.
//
// # Which CPUs may spin
//
// A plan spins only on CPUs that the kernel isolates or that [Request.Granted] names. With neither,
// all stages share one blocking thread, and [Plan.Warnings] says how to do better. Set
// [Request.Dedicated] to plan as if the whole machine were yours; [Plan.Cmdline] then gives the boot
// parameters that make it so.
//
// Pinning restrains this process only. It takes isolation, or an exclusive cpuset, to keep other
// processes off a CPU.
//
// # Portability
//
// Confine, Pin and Current need Linux, and elsewhere return [errors.ErrUnsupported]. The rest works
// on any system. Nothing needs cgo or privileges.
package affinity
