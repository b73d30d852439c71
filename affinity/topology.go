package affinity

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// Topology describes a machine, and what the process may use of it. [Discover] returns one. A test
// may write its own, for which CPUs and Allowed are enough.
type Topology struct {
	// CPUs are the online CPUs, in ascending order.
	CPUs []CPU
	// Offline CPUs are present but switched off.
	Offline CPUSet
	// Allowed are the online CPUs in the process's cgroup cpuset: all that a thread can be pinned to.
	Allowed CPUSet
	// Inherited is the affinity mask of the process, or empty if unknown. It is no limit: under
	// isolcpus it lacks the isolated CPUs, yet a thread can be pinned to those.
	Inherited CPUSet
	// Isolated CPUs get no work from the scheduler, by isolcpus or an isolated cpuset partition.
	Isolated CPUSet
	// Tickless CPUs are those of nohz_full.
	Tickless CPUSet
	// Quota is the cgroup's limit on CPU time, in CPUs, or 0 for none.
	Quota float64
	// NICs are the network interfaces, in order of name.
	NICs []NIC
	// Warnings say what could not be read, and what was assumed instead.
	Warnings []string
}

// CPU is one logical CPU. Two CPUs share a core, a cache, a node or a socket when that field is equal.
type CPU struct {
	// ID is the kernel's number for the CPU.
	ID int
	// Core, L2 and L3 are each named by the lowest online CPU that shares them. The CPUs of a
	// socket that report no L3 count as sharing one.
	Core, L2, L3 int
	// Node and Socket are the kernel's numbers, which may have gaps.
	Node, Socket int
	// Efficiency marks the slower cores of a hybrid processor.
	Efficiency bool
}

// NIC is a network interface.
type NIC struct {
	Name string
	// Node is the NUMA node of the device, or of the one beneath a VLAN or bond. It is -1 where the
	// interface is virtual or the firmware does not say.
	Node int
}

// Online returns the set of online CPUs.
func (t *Topology) Online() CPUSet { return t.where(func(CPU) bool { return true }) }

// Cores returns the online CPUs of each physical core, in order of the cores' lowest CPUs.
func (t *Topology) Cores() [][]int {
	var cores [][]int
	for _, core := range groupBy(t.CPUs, func(c CPU) int { return c.Core }) {
		cores = append(cores, setOf(core).CPUs())
	}
	return cores
}

// check rejects a hand-written topology that breaks the contract of its fields.
func (t *Topology) check() error {
	for i, c := range t.CPUs {
		if !validCPU(c.ID) || i > 0 && c.ID <= t.CPUs[i-1].ID {
			return fmt.Errorf("the topology lists CPU %d out of place: list each once, ascending, below %d", c.ID, MaxCPUs)
		}
	}
	if t.Allowed.empty() || !t.Allowed.within(t.Online()) {
		return errors.New("the topology's Allowed must name at least one CPU, and only online ones: use Discover")
	}
	return nil
}

// checkUsable says why a thread cannot be pinned to some of cpus.
func (t *Topology) checkUsable(cpus CPUSet) error {
	online := t.Online()
	if off := cpus.Intersection(t.Offline); !off.empty() {
		return fmt.Errorf("offline %s: write 1 to /sys/devices/system/cpu/cpu%d/online, or choose from %s",
			off.phrase(), off.first(), t.Allowed)
	}
	if absent := cpus.Difference(online); !absent.empty() {
		return fmt.Errorf("this machine has no %s: choose from %s", absent.phrase(), t.Allowed)
	}
	if outside := cpus.Difference(t.Allowed); !outside.empty() {
		return fmt.Errorf("the process's cgroup cpuset excludes %s: widen it, or choose from %s", outside.phrase(), t.Allowed)
	}
	return nil
}

// cpu returns the CPU with the given number, which must be online.
func (t *Topology) cpu(id int) CPU {
	i, _ := slices.BinarySearchFunc(t.CPUs, id, func(c CPU, id int) int { return cmp.Compare(c.ID, id) })
	return t.CPUs[i]
}

// coreOf returns an online CPU with its siblings.
func (t *Topology) coreOf(id int) CPUSet {
	core := t.cpu(id).Core
	return t.where(func(c CPU) bool { return c.Core == core })
}

func (t *Topology) where(match func(CPU) bool) CPUSet {
	var b bitmap
	for _, c := range t.CPUs {
		if match(c) {
			b.add(c.ID)
		}
	}
	return b.freeze()
}

func setOf(cpus []CPU) CPUSet {
	var b bitmap
	for _, c := range cpus {
		b.add(c.ID)
	}
	return b.freeze()
}

// groupBy gathers the items that have the same key. Groups come in order of first appearance.
func groupBy[T any, K comparable](items []T, key func(T) K) [][]T {
	var groups [][]T
	index := map[K]int{}
	for _, item := range items {
		k := key(item)
		if _, seen := index[k]; !seen {
			index[k] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], item)
	}
	return groups
}

// domain is a set of CPUs that are all equally near to each other and to memory. A node may hold
// several L3s, and with sub-NUMA clustering an L3 holds several nodes.
type domain struct{ socket, node, l3 int }

func (c CPU) domain() domain { return domain{c.Socket, c.Node, c.L3} }

// penalty turns a drawback into a number, for ranking.
func penalty(drawback bool) int {
	if drawback {
		return 1
	}
	return 0
}
