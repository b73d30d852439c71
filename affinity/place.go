package affinity

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spindle/spindle/busyspin"
)

// place makes the planner's own choice:
//
//	our CPUs ─ less housekeeping's ─ one seat per core ─ the best seats ─ stages fused onto them
func (p *planner) place() {
	seats := p.seats(p.pool())
	limit, limitedBy := p.threadLimit()
	if len(seats) == 0 || limit == 0 {
		p.placeUnpinned(limit == 0)
		return
	}
	nic := p.nic()
	chosen := p.choose(p.shaped(seats, limit, nic.Node), limit, nic.Node)
	switch {
	case len(chosen) < len(p.choose(seats, limit, nic.Node)):
		limitedBy = "on this processor that beats using a far core or a busy L2"
	case len(chosen) < min(limit, len(seats)):
		limitedBy = "that beats handing off to another socket"
	case len(chosen) < limit:
		limitedBy = "there is no other core to use"
		p.warn("%s share %s: each gets its own with %s", count(len(p.request.Stages), "stage"),
			count(len(chosen), "thread"), p.moreCores(len(p.request.Stages)-len(chosen)))
	}
	for i, stages := range p.fuse(len(chosen)) {
		p.seatThread(stages, chosen[i], p.explain(stages, chosen[i], chosen[0], nic, limitedBy))
	}
	slices.SortFunc(p.Threads, func(a, b Thread) int { return p.position(a.Stages[0]) - p.position(b.Stages[0]) })
	p.Isolate = p.reserve(chosen)
	p.keepHouse(p.machine.Allowed.Difference(p.Isolate))
	p.warnOfSpread(chosen, nic)
}

// pool returns our CPUs, less what housekeeping needs.
func (p *planner) pool() CPUSet {
	t, pool := p.machine, p.ours()
	home := firstNonEmpty(p.balanced(t.Allowed), t.Allowed)
	if home.within(pool) {
		// Keep a whole core back, or one hyperthread if that core is all there is.
		pool = firstNonEmpty(pool.Difference(t.coreOf(home.first())), pool.Difference(NewCPUSet(home.first())))
	}
	// The kernel does work on its first CPU that no parameter moves.
	pool = firstNonEmpty(pool.Difference(t.coreOf(t.CPUs[0].ID)), pool)
	if kept := p.request.Granted.Difference(pool); !kept.empty() {
		p.warn("no stage runs on granted %s, which housekeeping needs: grant other cores instead", kept.phrase())
	}
	return pool
}

// threadLimit returns how many threads may spin or yield, and what sets that bound.
func (p *planner) threadLimit() (limit int, limitedBy string) {
	limit = len(p.request.Stages)
	if most := p.request.MaxSpinners; most > 0 && most < limit {
		limit, limitedBy = most, "the limit is "+count(most, "spinner")
	}
	if most := p.machine.spinnersInQuota(); most < limit {
		limit, limitedBy = most, "the cgroup's CPU quota covers no more"
		p.warnOfQuota()
	}
	return limit, limitedBy
}

// spinnersInQuota leaves some of the quota for housekeeping: once it is spent, the kernel stops
// every thread for the rest of the period.
func (t *Topology) spinnersInQuota() int {
	if t.Quota <= 0 || t.Quota >= float64(t.Allowed.Len()) {
		return math.MaxInt
	}
	return int(math.Ceil(t.Quota)) - 1
}

func (p *planner) warnOfQuota() {
	p.warn("the cgroup's quota of %g CPUs covers %s before the kernel throttles the process: remove it (cpu.max or cpu.cfs_quota_us) and limit by cpuset",
		p.machine.Quota, count(p.machine.spinnersInQuota(), "spinner"))
}

func (p *planner) placeUnpinned(byQuota bool) {
	why := "no CPU is isolated or granted"
	switch {
	case byQuota:
		why = "the cgroup's CPU quota covers no spinner"
	case p.machine.Allowed.Len() == 1:
		why = "the only CPU is needed for housekeeping too"
		p.warn("no stage has a core of its own, because %s: give the process at least two", why)
	default:
		if !p.ours().empty() {
			why = "housekeeping needs the CPU that was granted"
		}
		ideal := p.ideal()
		p.warn("no stage has a core of its own, because %s: grant cores with --cpus %s, or boot with %s", why, ideal.Isolate, ideal.Cmdline())
	}
	p.Threads = []Thread{{
		Stages: slices.Clone(p.request.Stages),
		CPU:    Unpinned,
		Wait:   busyspin.Block,
		Reason: "shares the housekeeping CPUs and blocks when idle, because " + why,
	}}
	p.keepHouse(p.machine.Allowed)
}

// ideal returns the plan for a dedicated machine, to advise with. Given two CPUs and a quota that
// covers a spinner, that plan always pins a thread.
func (p *planner) ideal() *Plan {
	r := p.request
	r.Dedicated, r.Granted = true, CPUSet{}
	ideal := newPlanner(p.machine, r)
	ideal.place()
	return ideal.Plan
}

func (p *planner) moreCores(n int) string {
	more := count(n, "more core")
	switch {
	case !p.request.Granted.empty():
		return more + " in --cpus"
	case p.request.Dedicated:
		return more
	default:
		return more + " in isolcpus"
	}
}

// nic returns the interface to be near. Its node is noNode if that is unknown or makes no difference.
func (p *planner) nic() NIC {
	t, name := p.machine, p.request.NIC
	if len(groupBy(t.CPUs, func(c CPU) int { return c.Node })) == 1 {
		return NIC{Node: noNode}
	}
	for _, nic := range t.NICs {
		if nic.Node != noNode && (name == "" || name == nic.Name) {
			return nic
		}
	}
	if name != "" {
		p.warn("no NUMA node is known for the interface %q, so the stages may be far from it: name a physical NIC in /%s", name, netDir)
	}
	return NIC{Node: noNode}
}

// fuse divides the stages among n threads, the most deserving first.
func (p *planner) fuse(n int) [][]string {
	order := slices.Clone(p.request.Priority)
	for _, stage := range p.request.Stages {
		if !slices.Contains(order, stage) {
			order = append(order, stage)
		}
	}
	var groups [][]string
	for _, stage := range order[:n-1] {
		groups = append(groups, []string{stage})
	}
	rest := order[n-1:]
	slices.SortFunc(rest, func(a, b string) int { return p.position(a) - p.position(b) })
	return append(groups, rest)
}

func (p *planner) position(stage string) int { return slices.Index(p.request.Stages, stage) }

func (p *planner) seatThread(stages []string, s seat, reason string) {
	thread := Thread{Stages: stages, CPU: s.ID, Wait: busyspin.Spin, Reason: reason}
	if !s.busy.empty() {
		thread.Wait = busyspin.Yield
		p.warn("CPU %d yields instead of spinning, because other work may run on its sibling %s: grant or isolate whole cores, and leave another for housekeeping",
			s.ID, s.busy.phrase())
	}
	p.Threads = append(p.Threads, thread)
}

// explain gives the reason for one thread. lead is the seat of the most deserving stage.
func (p *planner) explain(stages []string, s, lead seat, nic NIC, limitedBy string) string {
	parts := []string{p.explainCore(s), explainPlace(s, lead, nic)}
	if len(stages) > 1 {
		parts = append(parts, "fused because "+limitedBy)
	}
	return strings.Join(parts, "; ")
}

func (p *planner) explainCore(s seat) string {
	kind := "core"
	if s.Efficiency {
		kind = "efficiency core"
	} else if slices.ContainsFunc(p.machine.CPUs, func(c CPU) bool { return c.Efficiency }) {
		kind = "performance core"
	}
	switch idle := s.core.Difference(NewCPUSet(s.ID)); {
	case !s.busy.empty():
		return fmt.Sprintf("has its own hyperthread, but shares the %s with %s", kind, s.busy.phrase())
	case idle.empty():
		return "has its own " + kind
	default:
		return fmt.Sprintf("has its own %s, with sibling %s idle", kind, idle.phrase())
	}
}

func explainPlace(s, lead seat, nic NIC) string {
	cache := "in the pipeline's L3"
	if s.L3 != lead.L3 {
		cache = "in another L3, for want of as good a core in the first"
	}
	switch nic.Node {
	case noNode:
		return cache
	case s.Node:
		return fmt.Sprintf("%s, on node %d with %s", cache, s.Node, nic.Name)
	default:
		return fmt.Sprintf("%s, on node %d although %s is on node %d", cache, s.Node, nic.Name, nic.Node)
	}
}

func (p *planner) warnOfSpread(chosen []seat, nic NIC) {
	if l3s := groupBy(chosen, func(s seat) int { return s.L3 }); len(l3s) > 1 {
		p.warn("the stages span %d L3 caches, which slows hand-offs: a limit of %s fuses them into fewer threads instead",
			len(l3s), count(len(l3s[0]), "spinner"))
	}
	if nic.Node != noNode && !slices.ContainsFunc(chosen, func(s seat) bool { return s.Node == nic.Node }) {
		p.warn("no stage is on node %d with %s: grant or isolate cores there, or use a NIC on node %d", nic.Node, nic.Name, chosen[0].Node)
	}
}
