package affinity

import (
	"fmt"
	"slices"
	"strings"
	"testing/fstest"
)

var pipeline = Request{
	Stages:   []string{"receive", "journal", "logic", "send"},
	Priority: []string{"logic", "receive", "send"},
}

func cpus(list string) CPUSet {
	set, err := ParseCPUSet(list)
	if err != nil {
		panic(err)
	}
	return set
}

// shape describes a regular machine. Each count is per item of the field before it.
type shape struct {
	sockets, l3s, cores, threads int
	coresPerNode                 int // 0: one node to a socket.
	coresPerL2                   int // 0: one.
}

// build numbers the CPUs as Linux does on a Xeon: every core's first thread, then every second.
func (s shape) build() *Topology {
	t := &Topology{}
	perSocket := s.l3s * s.cores
	total := s.sockets * perSocket
	for id := range total * s.threads {
		core := id % total
		c := CPU{ID: id, Core: core, L3: core - core%s.cores, Socket: core / perSocket, Node: core / perSocket}
		c.L2 = core - core%s.cores%max(s.coresPerL2, 1)
		if s.coresPerNode > 0 {
			c.Node = c.Socket*perSocket + core%perSocket/s.coresPerNode
		}
		t.CPUs = append(t.CPUs, c)
	}
	t.Allowed = t.Online()
	return t
}

func flat(cores, threads int) *Topology {
	return shape{sockets: 1, l3s: 1, cores: cores, threads: threads}.build()
}

// files is a sysroot, by path and content.
type files map[string]string

func (f files) fs() fstest.MapFS {
	fsys := fstest.MapFS{}
	for name, text := range f {
		fsys[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return fsys
}

// sysfs writes a machine out as a kernel would. An old one has masks in place of lists.
func sysfs(t *Topology, old bool) files {
	f := files{
		cpuDir + "/online":    t.Online().String(),
		cpuDir + "/present":   t.Online().Union(t.Offline).String(),
		cpuDir + "/isolated":  t.Isolated.String(),
		cpuDir + "/nohz_full": t.Tickless.String(),
		"proc/self/cgroup":    "0::/node",
		"proc/self/mountinfo": "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw",
		"proc/self/status":    "Cpus_allowed_list:\t" + t.Inherited.String(),

		"sys/fs/cgroup/node/cpuset.cpus.effective": t.Allowed.String(),
		"sys/fs/cgroup/node/cpu.max":               fmt.Sprintf("%.0f 100000", t.Quota*100000),
		"sys/devices/cpu_atom/cpus":                t.where(func(c CPU) bool { return c.Efficiency }).String(),
	}
	put := func(listName, maskName string, match func(CPU) bool) {
		if old {
			f[maskName] = t.where(match).Mask()
		} else {
			f[listName] = t.where(match).String()
		}
	}
	for _, c := range t.CPUs {
		at := func(name string) string { return cpuFile(c.ID, name) }
		node := fmt.Sprintf("%s/node%d/", nodeDir, c.Node)
		f[at("topology/physical_package_id")] = fmt.Sprint(c.Socket)
		f[at("cache/index2/level")], f[at("cache/index3/level")] = "2", "3"
		put(at("topology/thread_siblings_list"), at("topology/thread_siblings"), func(o CPU) bool { return o.Core == c.Core })
		put(at("cache/index2/shared_cpu_list"), at("cache/index2/shared_cpu_map"), func(o CPU) bool { return o.L2 == c.L2 })
		put(at("cache/index3/shared_cpu_list"), at("cache/index3/shared_cpu_map"), func(o CPU) bool { return o.L3 == c.L3 })
		put(node+"cpulist", node+"cpumap", func(o CPU) bool { return o.Node == c.Node })
	}
	for _, nic := range t.NICs {
		f[netDir+"/"+nic.Name+"/device/numa_node"] = fmt.Sprint(nic.Node)
	}
	return f
}

func mentions(texts []string, part string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, part) })
}

// groups prints the sets of CPUs that share a key, in a form that compares.
func groups(t *Topology, key func(CPU) int) []string {
	var lists []string
	for _, group := range groupBy(t.CPUs, key) {
		lists = append(lists, setOf(group).String())
	}
	slices.Sort(lists)
	return lists
}

var levels = map[string]func(CPU) int{
	"Core":     func(c CPU) int { return c.Core },
	"L2Cache":  func(c CPU) int { return c.L2 },
	"L3Cache":  func(c CPU) int { return c.L3 },
	"NUMANode": func(c CPU) int { return c.Node },
	"Package":  func(c CPU) int { return c.Socket },
}
