package affinity

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// Discover reads the topology from the sys and proc folders under sysroot. "" and "/" mean this
// machine, for which it never fails.
//
// Whatever an old, partial or odd tree leaves out is assumed, and noted in [Topology.Warnings]. It
// is an error only if no CPU can be found under sysroot at all.
func Discover(sysroot string) (*Topology, error) {
	if sysroot == "" || filepath.Clean(sysroot) == "/" {
		return discover(os.DirFS("/"), runtimeCPUs()), nil
	}
	if _, err := os.ReadDir(sysroot); err != nil {
		return nil, fmt.Errorf("a sysroot must be a folder that holds a copy of /sys and /proc: %w", err)
	}
	t := discover(os.DirFS(sysroot), CPUSet{})
	if len(t.CPUs) == 0 {
		return nil, fmt.Errorf("%s is not a sysroot: it has no CPUs in %s or proc/cpuinfo; name the folder that holds sys and proc",
			sysroot, cpuDir)
	}
	return t, nil
}

// runtimeCPUs is what can be learnt of this machine without /sys and /proc.
func runtimeCPUs() CPUSet {
	if mask, err := Current(); err == nil {
		return mask
	}
	var b bitmap
	for cpu := range min(runtime.NumCPU(), MaxCPUs) {
		b.add(cpu)
	}
	return b.freeze()
}

// discovery is a Topology being filled in from a tree.
type discovery struct {
	tree
	Topology
	online  CPUSet
	cpuinfo map[int]processor
}

// discover reads a tree. If that names no CPU, the fallback ones are taken to be online.
func discover(root fs.FS, fallback CPUSet) *Topology {
	d := &discovery{tree: tree{fs: root}}
	d.readCPUs(fallback)
	d.readSockets()
	d.readCores()
	d.readCaches()
	d.readNodes()
	d.readKinds()
	d.readIsolation()
	d.readCgroups()
	d.readNICs()
	if len(d.garbled) > 0 {
		d.warn("ignored %s that could not be parsed, such as %s", count(len(d.garbled), "file"), d.garbled[0])
	}
	t := d.Topology
	return &t
}

func (d *discovery) warn(format string, args ...any) {
	d.Warnings = append(d.Warnings, fmt.Sprintf(format, args...))
}

func (d *discovery) readCPUs(fallback CPUSet) {
	folders := NewCPUSet(d.numbered(cpuDir, "cpu")...)
	if d.online, _ = d.list(cpuDir + "/online"); d.online.empty() {
		if d.online = d.switchedOn(folders); d.online.empty() {
			d.online = firstNonEmpty(d.cpuinfoCPUs(), fallback)
			d.warn("/%s lists no CPUs, so caches, nodes and isolation are unknown: on Linux, mount sysfs on /sys", cpuDir)
		} else {
			d.warn("/%s/online is missing, as on very old kernels: each CPU's own state was read instead", cpuDir)
		}
	}
	present, _ := d.list(cpuDir + "/present")
	d.Offline = present.Union(folders).Difference(d.online)
	for _, id := range d.online.CPUs() {
		d.CPUs = append(d.CPUs, CPU{ID: id})
	}
}

// switchedOn drops the CPUs that say they are offline. One that cannot be unplugged has no such file.
func (d *discovery) switchedOn(cpus CPUSet) CPUSet {
	return NewCPUSet(slices.DeleteFunc(cpus.CPUs(), func(cpu int) bool {
		state, _ := d.text(cpuFile(cpu, "online"))
		return state == "0"
	})...)
}

// processor is what /proc/cpuinfo says of one CPU; -1 where it is silent.
type processor struct{ socket, core int }

// processors parses /proc/cpuinfo on first use. It is only a fallback, because reading it can
// interrupt every CPU.
func (d *discovery) processors() map[int]processor {
	if d.cpuinfo != nil {
		return d.cpuinfo
	}
	d.cpuinfo = map[int]processor{}
	cpu, p := -1, processor{}
	for _, line := range d.lines("proc/cpuinfo") {
		key, value, _ := strings.Cut(line, ":")
		n, err := strconv.Atoi(strings.TrimSpace(value))
		if err != nil {
			continue
		}
		switch strings.TrimSpace(key) {
		case "processor":
			cpu, p = n, processor{-1, -1}
		case "physical id":
			p.socket = n
		case "core id":
			p.core = n
		}
		if validCPU(cpu) {
			d.cpuinfo[cpu] = p
		}
	}
	return d.cpuinfo
}

func (d *discovery) cpuinfoCPUs() CPUSet {
	var b bitmap
	for cpu := range d.processors() {
		b.add(cpu)
	}
	return b.freeze()
}

func (d *discovery) readSockets() {
	for i, c := range d.CPUs {
		socket, ok := d.number(cpuFile(c.ID, "topology/physical_package_id"))
		if !ok {
			socket = d.processors()[c.ID].socket
		}
		d.CPUs[i].Socket = max(socket, 0) // Firmware that does not know says -1.
	}
}

func (d *discovery) readCores() {
	cores, byCoreID := partition{}, map[processor]int{}
	var unknown bitmap
	for _, c := range d.CPUs {
		if siblings := d.siblings(c.ID); siblings.Contains(c.ID) {
			cores.joinAll(c.ID, siblings.Intersection(d.online))
		} else if p, ok := d.processors()[c.ID]; !ok || p.core < 0 {
			unknown.add(c.ID)
		} else if other, seen := byCoreID[p]; seen {
			cores.join(c.ID, other)
		} else {
			byCoreID[p] = c.ID
		}
	}
	for i, c := range d.CPUs {
		d.CPUs[i].Core = cores.lowest(c.ID)
	}
	if set := unknown.freeze(); !set.empty() {
		d.warn("the kernel names no siblings for %s, so none are assumed: if there are any, turn SMT off", set.phrase())
	}
}

func (d *discovery) siblings(cpu int) CPUSet {
	dir := cpuFile(cpu, "topology/")
	set, ok := d.listOrMask(dir+"thread_siblings_list", dir+"thread_siblings")
	if !ok {
		set, _ = d.listOrMask(dir+"core_cpus_list", dir+"core_cpus")
	}
	return set
}

func (d *discovery) readCaches() {
	l2, l3, withoutL3 := partition{}, partition{}, map[int]int{}
	described := false
	for _, c := range d.CPUs {
		shared := d.caches(c.ID)
		described = described || len(shared) > 0
		l2.join(c.ID, c.Core)
		l3.join(c.ID, c.Core)
		l2.joinAll(c.ID, shared[2])
		l3.joinAll(c.ID, shared[3])
		if !shared[3].empty() {
			continue
		}
		if other, seen := withoutL3[c.Socket]; seen {
			l3.join(c.ID, other)
		}
		withoutL3[c.Socket] = c.ID
	}
	for i, c := range d.CPUs {
		d.CPUs[i].L2, d.CPUs[i].L3 = l2.lowest(c.ID), l3.lowest(c.ID)
	}
	if !described {
		d.warn("the kernel describes no L2 or L3 caches, so each socket is taken to have one L3")
	}
}

// caches returns, for levels 2 and 3, the online CPUs that share a data cache with cpu.
func (d *discovery) caches(cpu int) map[int]CPUSet {
	shared := map[int]CPUSet{}
	for _, index := range d.numbered(cpuFile(cpu, "cache"), "index") {
		dir := cpuFile(cpu, fmt.Sprintf("cache/index%d/", index))
		level, _ := d.number(dir + "level")
		if level != 2 && level != 3 {
			continue
		}
		if kind, _ := d.text(dir + "type"); kind == "Instruction" {
			continue
		}
		if set, _ := d.listOrMask(dir+"shared_cpu_list", dir+"shared_cpu_map"); set.Contains(cpu) {
			shared[level] = set.Intersection(d.online)
		}
	}
	return shared
}

// readNodes leaves every CPU on node 0 where the kernel is built without NUMA.
func (d *discovery) readNodes() {
	nodes, homeless := d.numbered(nodeDir, "node"), d.online
	for _, node := range nodes {
		dir := fmt.Sprintf("%s/node%d/", nodeDir, node)
		cpus, _ := d.listOrMask(dir+"cpulist", dir+"cpumap")
		cpus = cpus.Intersection(homeless)
		for i, c := range d.CPUs {
			if cpus.Contains(c.ID) {
				d.CPUs[i].Node = node
			}
		}
		homeless = homeless.Difference(cpus)
	}
	if len(nodes) > 1 && !homeless.empty() {
		d.warn("no NUMA node claims %s, so node 0 is assumed", homeless.phrase())
	}
}

// readKinds finds the efficiency cores: by Intel's own list, or else by a rating well below the
// best. The margin keeps the small spread among like cores from counting.
func (d *discovery) readKinds() {
	const efficiencyBelow = 0.85
	slow, _ := d.list("sys/devices/cpu_atom/cpus")
	for _, rating := range []string{"cpu_capacity", "cpufreq/cpuinfo_max_freq"} {
		if slow.empty() {
			slow = d.ratedBelow(rating, efficiencyBelow)
		}
	}
	for i, c := range d.CPUs {
		d.CPUs[i].Efficiency = slow.Contains(c.ID)
	}
}

func (d *discovery) ratedBelow(file string, shareOfBest float64) CPUSet {
	ratings, best := map[int]int{}, 0
	for _, c := range d.CPUs {
		ratings[c.ID], _ = d.number(cpuFile(c.ID, file))
		best = max(best, ratings[c.ID])
	}
	return d.where(func(c CPU) bool {
		return ratings[c.ID] > 0 && float64(ratings[c.ID]) < shareOfBest*float64(best)
	})
}

// partition is a union-find over CPUs. It makes disjoint groups even of lists that disagree.
type partition map[int]int

// lowest returns the lowest CPU in cpu's group.
func (p partition) lowest(cpu int) int {
	lower, ok := p[cpu]
	if !ok {
		return cpu
	}
	p[cpu] = p.lowest(lower)
	return p[cpu]
}

func (p partition) join(a, b int) {
	if a, b = p.lowest(a), p.lowest(b); a != b {
		p[max(a, b)] = min(a, b)
	}
}

func (p partition) joinAll(cpu int, others CPUSet) {
	for _, other := range others.CPUs() {
		p.join(cpu, other)
	}
}
