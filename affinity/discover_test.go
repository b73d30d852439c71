package affinity

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/spindle/spindle/internal/testenv"
)

// eightCPUs is a tree with the hardware alone, and the given files besides.
func eightCPUs(more files) files {
	f := sysfs(flat(8, 1), false)
	maps.DeleteFunc(f, func(name, _ string) bool {
		return !strings.HasPrefix(name, "sys/devices/") || name == cpuDir+"/isolated"
	})
	maps.Copy(f, more)
	return f
}

func TestCgroups(t *testing.T) {
	const v2 = "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"
	for name, c := range map[string]struct {
		files
		want string
	}{
		"version 2, set by ancestors": {files{
			"proc/self/cgroup": "0::/a/b/c", "proc/self/mountinfo": v2,
			"sys/fs/cgroup/cpuset.cpus.effective": "0-7", "sys/fs/cgroup/a/cpuset.cpus.effective": "2-5,9",
			"sys/fs/cgroup/a/cpu.max": "150000 100000", "sys/fs/cgroup/a/b/cpu.max": "max 100000", "sys/fs/cgroup/a/b/c/cpu.max": "300000 100000",
		}, "allowed 2-5, isolated , quota 1.5"},
		"an isolated partition": {files{
			"proc/self/cgroup": "0::/", "proc/self/mountinfo": v2,
			"sys/fs/cgroup/cpuset.cpus.effective": "4-7", "sys/fs/cgroup/cpuset.cpus.partition": "isolated",
		}, "allowed 4-7, isolated 4-7, quota 0"},
		"an invalid partition": {files{
			"proc/self/cgroup": "0::/", "proc/self/mountinfo": v2,
			"sys/fs/cgroup/cpuset.cpus.effective": "4-7", "sys/fs/cgroup/cpuset.cpus.partition": "isolated invalid (Cpu list not exclusive)",
		}, "allowed 4-7, isolated , quota 0"},
		"version 1 in a container, beside version 2": {files{
			"proc/self/cgroup": "0::/\n4:cpuset:/docker/x\n3:cpu,cpuacct:/docker/x",
			"proc/self/mountinfo": v2 + "\n31 20 0:27 /docker/x /c\\040g/cpuset ro - cgroup cgroup rw,cpuset" +
				"\n32 20 0:28 /docker/x /c\\040g/cpu ro - cgroup cgroup rw,cpu,cpuacct",
			"c g/cpuset/cpuset.effective_cpus": "1,3", "c g/cpuset/cpuset.cpus": "1-3",
			"c g/cpu/cpu.cfs_quota_us": "50000", "c g/cpu/cpu.cfs_period_us": "100000",
		}, "allowed 1,3, isolated , quota 0.5"},
		"the old cpuset file system": {files{
			"proc/self/cpuset": "/job", "proc/mounts": "none /dev/cpuset cpuset rw 0 0", "dev/cpuset/job/cpus": "6-7",
		}, "allowed 6-7, isolated , quota 0"},
		"a cpuset with no online CPU": {files{
			"proc/self/cgroup": "0::/", "proc/self/mountinfo": v2, "sys/fs/cgroup/cpuset.cpus.effective": "40",
		}, "allowed 0-7, isolated , quota 0"},
	} {
		m := discover(eightCPUs(c.files).fs(), CPUSet{})
		if got := fmt.Sprintf("allowed %s, isolated %s, quota %g", m.Allowed, m.Isolated, m.Quota); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestIsolation(t *testing.T) {
	for _, c := range []struct {
		files
		want, warning string
	}{
		{files{"proc/cmdline": "quiet isolcpus=managed_irq,domain,4-N"}, "4-7", ""},
		{files{"proc/cmdline": "isolcpus=managed_irq,2-3"}, "", ""},
		{files{"proc/cmdline": "isolcpus=1 -- isolcpus=2"}, "1", ""},
		{files{cpuDir + "/isolated": "2-3", cpuDir + "/nohz_full": "  (null)"}, "2-3", ""},
		{files{"proc/cmdline": "isolcpus=2-3", cpuDir + "/isolated": ""}, "", "ignored isolcpus for CPUs 2-3"},
		{files{"proc/cmdline": "nohz-full=2-3"}, "", "ignored nohz_full for CPUs 2-3"},
		{files{"proc/cmdline": "isolcpus=16-N"}, "", "runs backwards"},
		{files{cpuDir + "/isolated": "what"}, "", "could not be parsed"},
	} {
		m := discover(eightCPUs(c.files).fs(), CPUSet{})
		if m.Isolated != cpus(c.want) || mentions(m.Warnings, c.warning) != (c.warning != "") {
			t.Errorf("%v: isolated %q with %q, want %q with %q", c.files, m.Isolated, m.Warnings, c.want, c.warning)
		}
	}
}

func TestNICNodes(t *testing.T) {
	fsys := eightCPUs(files{
		netDir + "/bonding_masters":              "bond0",
		netDir + "/bond0/lower_eth0":             "",
		netDir + "/bond0.7/lower_bond0":          "",
		netDir + "/eth0/device/numa_node":        "1",
		netDir + "/lo/mtu":                       "65536",
		netDir + "/ring/lower_ring":              "",
		"sys/devices/pci0/numa_node":             "2",
		"sys/devices/pci0/virtio0/net/virt0/mtu": "1500",
	}).fs()
	fsys[netDir+"/virt0"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../devices/pci0/virtio0/net/virt0")}
	want := []NIC{{"bond0", 1}, {"bond0.7", 1}, {"eth0", 1}, {"lo", -1}, {"ring", -1}, {"virt0", 2}}
	if got := discover(fsys, CPUSet{}).NICs; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestEfficiencyCoresByCapacity(t *testing.T) {
	m := discover(eightCPUs(files{
		cpuFile(0, "cpu_capacity"): "446", cpuFile(1, "cpu_capacity"): "1002", cpuFile(2, "cpu_capacity"): "1024",
	}).fs(), CPUSet{})
	if got := m.where(func(c CPU) bool { return c.Efficiency }); got != cpus("0") {
		t.Errorf("the efficiency cores are %q, want 0", got)
	}
}

func TestWithoutSys(t *testing.T) {
	var cpuinfo string
	for cpu := range 6 {
		cpuinfo += fmt.Sprintf("processor\t: %d\nphysical id\t: %d\ncore id\t\t: %d\n\n", cpu, cpu/4, cpu%2)
	}
	for want, f := range map[string]files{"[[0 2] [1 3] [4] [5]]": {"proc/cpuinfo": cpuinfo}, "[[2] [3]]": {}} {
		m := discover(f.fs(), cpus("2-3"))
		if got := fmt.Sprint(m.Cores()); got != want || !mentions(checkedPlan(t, m, pipeline).Warnings, "mount sysfs") {
			t.Errorf("cores %s with %q, want %s and a warning", got, m.Warnings, want)
		}
	}
}

func TestNotASysroot(t *testing.T) {
	dir := t.TempDir()
	for _, root := range []string{dir, filepath.Join(dir, "absent"), os.Args[0]} {
		if _, err := Discover(root); err == nil || !strings.Contains(err.Error(), "sysroot") || !strings.Contains(err.Error(), root) {
			t.Errorf("Discover(%q) gives the error %v", root, err)
		}
	}
}

func TestDiscoverMoreThan1024CPUs(t *testing.T) {
	testenv.Slow(t)
	want := shape{sockets: 4, l3s: 1, cores: 144, threads: 2, coresPerNode: 48}.build()
	dir := t.TempDir()
	for name, text := range sysfs(want, true) {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := Discover(dir); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("the topology read back differs; error %v", err)
	}
}

// FuzzDiscover replaces one file of a tree.
func FuzzDiscover(f *testing.F) {
	base := sysfs(flat(2, 2), false)
	base["proc/cmdline"] = "isolcpus=domain,1-N nohz_full=1"
	base["proc/cpuinfo"] = "processor : 0\nphysical id : 0\ncore id : 0"
	delete(base, cpuFile(0, "topology/thread_siblings_list"))
	paths := slices.Sorted(maps.Keys(base))
	for i, name := range paths {
		f.Add(uint8(i), base[name])
	}
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		tree := maps.Clone(base)
		tree[paths[int(which)%len(paths)]] = text
		m := discover(tree.fs(), CPUSet{})
		m.Quota = 0
		r := pipeline
		checkedPlan(t, m, r)
		r.Dedicated = true
		checkedPlan(t, m, r)
	})
}
