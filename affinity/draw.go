package affinity

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// Draw writes for a person: the machine as a tree with each stage on its core, then the reasons,
// then the warnings. t must be the topology that the plan was made for. Cores, caches and sockets
// that hold no thread are summed up, so that a large machine takes few lines too.
func (p *Plan) Draw(w io.Writer, t *Topology) error {
	var out strings.Builder
	fmt.Fprintln(&out, t.summary())
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	drawBranches(columns, "", drawing{p, t, p.pinned(anyStrategy)}.sockets())
	if err := columns.Flush(); err != nil {
		return err
	}
	page := trimLines(out.String()) + "\n"
	for _, thread := range p.Threads {
		page += wrap("", names(thread.Stages)+": "+thread.where()) + wrap("  ", thread.Reason)
	}
	page += "housekeeping: " + p.Housekeeping.phrase() + "\n"
	if len(p.Warnings) > 0 {
		page += "\n"
	}
	for _, warning := range p.Warnings {
		page += wrap("warning: ", warning)
	}
	_, err := io.WriteString(w, page)
	return err
}

func (t *Topology) summary() string {
	parts := []string{
		count(len(groupBy(t.CPUs, func(c CPU) int { return c.Socket })), "socket"),
		count(len(groupBy(t.CPUs, func(c CPU) int { return c.Node })), "NUMA node"),
		count(len(t.Cores()), "core"),
		count(len(t.CPUs), "CPU"),
	}
	if !t.Offline.empty() {
		parts = append(parts, "offline "+abridge(t.Offline))
	}
	if !t.Isolated.empty() {
		parts = append(parts, "isolated "+abridge(t.Isolated))
	}
	return strings.Join(parts, ", ")
}

func (t Thread) where() string {
	if t.CPU == Unpinned {
		return fmt.Sprintf("%s, not pinned", t.Wait)
	}
	return fmt.Sprintf("%s on CPU %d", t.Wait, t.CPU)
}

// branch is one line of the tree and the lines beneath it.
type branch struct {
	label, cpus, use string
	children         []branch
}

func drawBranches(w io.Writer, indent string, branches []branch) {
	for i, b := range branches {
		fork, trunk := "├─ ", "│  "
		if i == len(branches)-1 {
			fork, trunk = "└─ ", "   "
		}
		fmt.Fprintf(w, "%s%s%s\t%s\t%s\n", indent, fork, b.label, b.cpus, b.use)
		drawBranches(w, indent+trunk, b.children)
	}
}

func trimLines(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		out.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return out.String()
}

type drawing struct {
	plan    *Plan
	machine *Topology
	seated  CPUSet // The CPUs that have a thread.
}

// holdsThread reports whether a part of the machine deserves lines of its own.
func (d drawing) holdsThread(cpus []CPU) bool {
	if d.seated.empty() { // Then the first core stands for where the threads run.
		return setOf(cpus).Contains(d.plan.Housekeeping.first())
	}
	return !setOf(cpus).Intersection(d.seated).empty()
}

func (d drawing) sockets() []branch {
	return d.level(groupBy(d.machine.CPUs, func(c CPU) int { return c.Socket }), "socket", func(cpus []CPU) branch {
		return branch{label: fmt.Sprintf("socket %d", cpus[0].Socket), children: d.domains(cpus)}
	})
}

func (d drawing) domains(socket []CPU) []branch {
	return d.level(groupBy(socket, CPU.domain), "node or L3 group", func(cpus []CPU) branch {
		label := fmt.Sprintf("node %d, L3 #%d", cpus[0].Node, d.l3Index(cpus[0]))
		return branch{label: label, use: d.nics(cpus), children: d.cores(cpus)}
	})
}

// level opens each part that holds a thread, and sums up the others in one line.
func (d drawing) level(parts [][]CPU, noun string, open func([]CPU) branch) []branch {
	var branches []branch
	var rest []CPU
	for _, part := range parts {
		if d.holdsThread(part) {
			branches = append(branches, open(part))
		} else {
			rest = append(rest, part...)
		}
	}
	if len(rest) == 0 {
		return branches
	}
	use := d.use(setOf(rest))
	if nics := d.nics(rest); nics != "" {
		use += "; " + nics
	}
	return append(branches, branch{label: count(len(parts)-len(branches), "other "+noun), cpus: cpuColumn(rest), use: use})
}

// cores gives a line to each core with a thread, and one to each set of like cores without.
func (d drawing) cores(domain []CPU) []branch {
	cores := groupBy(domain, func(c CPU) int { return c.Core })
	var branches []branch
	for _, like := range groupBy(cores, func(core []CPU) string { return coreNoun(core[0]) + d.use(setOf(core)) }) {
		cpus := slices.Concat(like...)
		label := coreNoun(cpus[0])
		if len(like) > 1 {
			label = count(len(like), label)
		}
		branches = append(branches, branch{label: label, cpus: cpuColumn(cpus), use: d.use(setOf(cpus))})
	}
	return branches
}

func coreNoun(c CPU) string {
	if c.Efficiency {
		return "efficiency core"
	}
	return "core"
}

func cpuColumn(cpus []CPU) string {
	if len(cpus) == 1 {
		return setOf(cpus).phrase()
	}
	return "CPUs " + abridge(setOf(cpus))
}

// use says what runs on some CPUs.
func (d drawing) use(cpus CPUSet) string {
	var uses []string
	housekeeping := cpus.Intersection(d.plan.Housekeeping)
	for _, thread := range d.plan.Threads {
		if cpus.Contains(thread.CPU) || thread.CPU == Unpinned && !housekeeping.empty() {
			uses = append(uses, fmt.Sprintf("[%s] %s", strings.Join(thread.Stages, " + "), thread.where()))
		}
	}
	if !housekeeping.empty() {
		uses = append(uses, "housekeeping")
	}
	rest := cpus.Difference(housekeeping).Difference(d.seated)
	if !rest.Intersection(d.plan.Isolate).empty() {
		uses = append(uses, "kept idle")
		if len(uses) > 1 && cpus.Difference(rest).within(d.seated) {
			uses[len(uses)-1] = "sibling idle"
		}
	}
	if !rest.within(d.machine.Allowed) {
		uses = append(uses, "outside the cpuset")
	}
	if !rest.Intersection(d.machine.Allowed).within(d.plan.Isolate) {
		uses = append(uses, "unused")
	}
	return strings.Join(uses, ", ")
}

func (d drawing) l3Index(c CPU) int {
	l3s := groupBy(d.machine.CPUs, func(c CPU) int { return c.L3 })
	return slices.IndexFunc(l3s, func(l3 []CPU) bool { return l3[0].L3 == c.L3 })
}

// nics names the first few interfaces on the nodes of some CPUs.
func (d drawing) nics(cpus []CPU) string {
	const most = 3
	var near []string
	for _, nic := range d.machine.NICs {
		if slices.ContainsFunc(cpus, func(c CPU) bool { return c.Node == nic.Node }) {
			near = append(near, nic.Name)
		}
	}
	switch {
	case len(near) == 0:
		return ""
	case len(near) > most:
		return fmt.Sprintf("near %s and %d more", names(near[:most]), len(near)-most)
	default:
		return "near " + names(near)
	}
}
