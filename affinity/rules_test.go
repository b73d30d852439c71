package affinity

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/spindle/spindle/busyspin"
)

// checkedPlan makes a plan that must succeed, and holds it to the rules.
func checkedPlan(t rapid.TB, m *Topology, r Request) *Plan {
	t.Helper()
	p, err := NewPlan(m, r)
	if err != nil {
		t.Fatalf("NewPlan: %v", err)
	}
	checkRules(t, m, r, p)
	return p
}

func checkRules(t rapid.TB, m *Topology, r Request, p *Plan) {
	t.Helper()
	var drawing strings.Builder
	if err := p.Draw(&drawing, m); err != nil {
		t.Fatalf("Draw: %v", err)
	}
	must := func(ok bool, rule string) {
		t.Helper()
		if !ok {
			t.Fatalf("broken rule: %s\n%+v\n%s", rule, r, drawing.String())
		}
	}
	must(!p.Housekeeping.empty(), "housekeeping is never empty")
	must(p.Housekeeping.Union(p.Isolate).within(m.Allowed), "only allowed CPUs are used")
	must(p.Housekeeping.Intersection(p.Isolate).empty(), "housekeeping is not isolated")
	var stages []string
	for i, thread := range p.Threads {
		stages = append(stages, thread.Stages...)
		must(thread.Reason != "", "each thread has a reason")
		must(strings.Contains(drawing.String(), "["+strings.Join(thread.Stages, " + ")+"]"), "each thread is drawn")
		must(thread.CPU == Unpinned || m.Allowed.Contains(thread.CPU), "no thread is on an offline or forbidden CPU")
		if !thread.Wait.Burns() {
			continue
		}
		must(p.Isolate.Contains(thread.CPU), "a spinner's CPU is to be isolated")
		must(r.Granted.Contains(thread.CPU) || r.Granted.empty() && (r.Dedicated || m.Isolated.Contains(thread.CPU)), "a spinner's CPU is ours")
		for j, other := range p.Threads {
			must(i == j || other.CPU != thread.CPU, "a spinner has its CPU to itself")
		}
	}
	must(slices.Equal(slices.Sorted(slices.Values(stages)), slices.Sorted(slices.Values(r.Stages))), "each stage runs once")
	must(r.MaxSpinners == 0 || p.pinned(busyspin.Strategy.Burns).Len() <= r.MaxSpinners, "spinners are within the limit")
	checkCmdline(must, p)
	if len(r.Threads) == 0 {
		checkChoices(must, m, r, p)
	}
	again, _ := NewPlan(m, r)
	must(reflect.DeepEqual(p, again), "the same request gives the same plan")
}

func checkCmdline(must func(bool, string), p *Plan) {
	sets := map[string]CPUSet{}
	for word := range strings.FieldsSeq(p.Cmdline()) {
		name, list, _ := strings.Cut(word, "=")
		sets[name] = cpus(list)
	}
	want := map[string]CPUSet{"isolcpus": p.Isolate, "nohz_full": p.Isolate, "rcu_nocbs": p.Isolate, "irqaffinity": p.Housekeeping}
	if p.Isolate.empty() {
		clear(want)
	}
	must(maps.Equal(sets, want), "the command line carries the plan")
	must(sets["isolcpus"].Intersection(sets["irqaffinity"]).empty(), "irqaffinity and isolcpus are disjoint")
}

// checkChoices holds the rules that an override may set aside.
func checkChoices(must func(bool, string), m *Topology, r Request, p *Plan) {
	seated := p.pinned(anyStrategy)
	for _, thread := range p.Threads {
		if thread.CPU == Unpinned {
			must(len(p.Threads) == 1 && thread.Wait == busyspin.Block, "without a core, one thread blocks")
			must(len(p.Warnings) > len(m.Warnings), "without a core, there is a warning")
			continue
		}
		core := m.coreOf(thread.CPU)
		must(core.Intersection(seated).Len() == 1, "no two threads share a core")
		must((thread.Wait == busyspin.Spin) == core.within(p.Isolate), "a thread spins exactly if its whole core is isolated")
		must(!core.Contains(m.CPUs[0].ID) || len(p.Threads) == 1, "CPU 0's core is the last resort")
		if len(r.Priority) > 0 && len(p.Threads) > 1 && slices.Contains(thread.Stages, r.Priority[0]) {
			must(len(thread.Stages) == 1, "the first priority runs alone")
		}
	}
	must(m.Quota == 0 || float64(seated.Len()) < m.Quota, "spinners leave some of the quota")
	if r.Dedicated && r.Granted.empty() && m.Quota == 0 {
		must(seated.empty() == (m.Allowed.Len() == 1), "a dedicated machine with two CPUs pins a thread")
	}
	if !r.Dedicated && !m.Allowed.within(m.Isolated) {
		must(p.Housekeeping.Intersection(m.Isolated).empty(), "housekeeping stays off isolated CPUs")
	}
}

// subset is empty, whole or scattered, each often.
func subset(t *rapid.T, label string, of CPUSet) CPUSet {
	switch rapid.IntRange(0, 3).Draw(t, label+" kind") {
	case 0:
		return CPUSet{}
	case 1:
		return of
	}
	return NewCPUSet(slices.DeleteFunc(of.CPUs(), func(int) bool { return rapid.Bool().Draw(t, label) })...)
}

func drawMachine(t *rapid.T, mostCores int) *Topology {
	upTo := func(label string, from, to int) int { return rapid.IntRange(from, to).Draw(t, label) }
	m := shape{
		upTo("sockets", 1, 3), upTo("L3s", 1, 2), upTo("cores", 1, mostCores), upTo("threads", 1, 3),
		upTo("cores per node", 0, 4), upTo("cores per L2", 1, 4),
	}.build()
	if m.Offline = subset(t, "offline", m.Online()); m.Offline == m.Online() {
		m.Offline = CPUSet{}
	}
	m.CPUs = slices.DeleteFunc(m.CPUs, func(c CPU) bool { return m.Offline.Contains(c.ID) })
	slowCores := subset(t, "efficiency", m.Online())
	for i, c := range m.CPUs {
		m.CPUs[i].Efficiency = slowCores.Contains(c.Core)
	}
	m.Allowed = firstNonEmpty(subset(t, "cpuset", m.Online()), m.Online())
	m.Isolated, m.Tickless = subset(t, "isolated", m.Online()), subset(t, "tickless", m.Online())
	m.Inherited = subset(t, "inherited", m.Allowed)
	m.Quota = rapid.SampledFrom([]float64{0, 0, 0, 0, 0.5, 1, 2.5}).Draw(t, "quota")
	if m.Quota >= float64(m.Allowed.Len()) {
		m.Quota = 0
	}
	m.NICs = []NIC{{"eth0", rapid.SampledFrom(m.CPUs).Draw(t, "near the NIC").Node}}
	return m
}

func drawRequest(t *rapid.T, m *Topology) Request {
	r := Request{
		Dedicated:   rapid.Bool().Draw(t, "dedicated"),
		Granted:     subset(t, "granted", m.Allowed),
		MaxSpinners: rapid.IntRange(0, 5).Draw(t, "most spinners"),
		NIC:         rapid.SampledFrom([]string{"", "eth0", "lo"}).Draw(t, "NIC"),
	}
	for i := range rapid.IntRange(1, 6).Draw(t, "stages") {
		r.Stages = append(r.Stages, fmt.Sprint("stage", i))
	}
	r.Priority = rapid.Permutation(r.Stages).Draw(t, "order")[:rapid.IntRange(0, len(r.Stages)).Draw(t, "priorities")]
	return r
}

func TestEveryPlanHoldsTheRules(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := drawMachine(t, 8)
		for range 5 {
			checkedPlan(t, m, drawRequest(t, m))
		}
	})
}

func TestEveryAcceptedOverrideHoldsTheRules(t *testing.T) {
	accepted := 0
	rapid.Check(t, func(t *rapid.T) {
		m := drawMachine(t, 2)
		for range 10 {
			r := drawRequest(t, m)
			for stages := range slices.Chunk(r.Stages, rapid.IntRange(1, 3).Draw(t, "stages per thread")) {
				r.Threads = append(r.Threads, Thread{
					Stages: stages,
					CPU:    rapid.SampledFrom(append(m.Online().CPUs(), Unpinned)).Draw(t, "CPU"),
					Wait:   busyspin.Strategy(rapid.IntRange(0, 3).Draw(t, "wait")),
				})
			}
			if p, err := NewPlan(m, r); err == nil {
				accepted++
				checkRules(t, m, r, p)
			}
		}
	})
	if accepted == 0 {
		t.Fatal("no generated override was accepted")
	}
}

func TestBootingWithTheCmdlineGivesThePlan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := drawMachine(t, 8)
		r := drawRequest(t, m)
		r.Dedicated, r.Granted = true, CPUSet{}
		want := checkedPlan(t, m, r)

		m.Isolated, m.Inherited, r.Dedicated = want.Isolate, want.Housekeeping, false
		got := checkedPlan(t, m, r)
		if summary(got) != summary(want) || got.Cmdline() != want.Cmdline() {
			t.Fatalf("planned %s with %s\nbut runs %s with %s", summary(want), want.Cmdline(), summary(got), got.Cmdline())
		}
	})
}

func TestGeneratedTreesReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := drawMachine(t, 3)
		got := discover(sysfs(want, rapid.Bool().Draw(t, "old")).fs(), CPUSet{})
		for level, key := range levels {
			if !slices.Equal(groups(got, key), groups(want, key)) {
				t.Fatalf("%s: got %q, want %q", level, groups(got, key), groups(want, key))
			}
		}
		checkedPlan(t, got, drawRequest(t, got))
		for i := range got.CPUs { // The names of groups differ where their lowest CPU is offline.
			got.CPUs[i].Core, got.CPUs[i].L2, got.CPUs[i].L3 = want.CPUs[i].Core, want.CPUs[i].L2, want.CPUs[i].L3
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got  %+v\nwant %+v", got, want)
		}
	})
}

func TestDamagedTreesStillGiveAPlan(t *testing.T) {
	junk := rapid.SampledFrom([]string{"", "(null)", "-1", "0", "3", "0-63", "1,5", "9-2", "ffffffff", "\x00", "99999999999999999999"})
	rapid.Check(t, func(t *rapid.T) {
		f := sysfs(drawMachine(t, 2), rapid.Bool().Draw(t, "old"))
		paths := rapid.SampledFrom(slices.Sorted(maps.Keys(f)))
		for _, name := range rapid.SliceOf(paths).Draw(t, "garbled") {
			f[name] = junk.Draw(t, "junk")
		}
		for _, name := range rapid.SliceOf(paths).Draw(t, "removed") {
			delete(f, name)
		}
		m := discover(f.fs(), NewCPUSet(0))
		if m.Quota >= float64(m.Allowed.Len()) {
			m.Quota = 0
		}
		checkedPlan(t, m, drawRequest(t, m))
	})
}
