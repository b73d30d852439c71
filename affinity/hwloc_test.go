package affinity

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spindle/spindle/busyspin"
	"github.com/spindle/spindle/internal/testenv"
)

func TestCapturesAgreeWithHwloc(t *testing.T) {
	archives, _ := filepath.Glob(filepath.Join(testenv.OutsideData(t, "topology"), "*.tar.bz2"))
	if len(archives) == 0 {
		t.Fatal("the folder holds no captures")
	}
	testenv.Slow(t)
	for _, archive := range archives {
		stem := strings.TrimSuffix(archive, ".tar.bz2")
		t.Run(filepath.Base(stem), func(t *testing.T) {
			m, err := Discover(unpack(t, archive))
			if err != nil {
				t.Fatal(err)
			}
			compareWithHwloc(t, m, readHwloc(t, stem))
			checkCapturePlans(t, m)
		})
	}
}

func unpack(t *testing.T, archive string) (sysroot string) {
	dir := t.TempDir()
	if out, err := exec.Command(testenv.Tool(t, "tar"), "-xjf", archive, "-C", dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	roots, _ := filepath.Glob(filepath.Join(dir, "*"))
	if len(roots) != 1 {
		t.Fatalf("the archive holds %q, want one folder", roots)
	}
	return roots[0]
}

// hwlocObject is one line of hwloc's tree. Its console and XML forms both nest by indentation.
type hwlocObject struct {
	kind, line string
	indent     int
	index      int
	parent     *hwlocObject
	cpus       CPUSet
}

var (
	hwlocLine  = regexp.MustCompile(`^( *)(?:<object type=")?([A-Z]\w+)`)
	hwlocIndex = regexp.MustCompile(`(?:P#|os_index=")(\d+)`)
)

func readHwloc(t *testing.T, stem string) []*hwlocObject {
	text, err := os.ReadFile(stem + ".console")
	if err != nil {
		if text, err = os.ReadFile(stem + ".xml"); err != nil {
			t.Fatal(err)
		}
	}
	var objects []*hwlocObject
	var last *hwlocObject
	for line := range strings.Lines(string(text)) {
		match := hwlocLine.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		o := &hwlocObject{kind: match[2], line: line, indent: len(match[1]), parent: last}
		for o.parent != nil && o.parent.indent >= o.indent {
			o.parent = o.parent.parent
		}
		if index := hwlocIndex.FindStringSubmatch(line); index != nil {
			o.index, _ = strconv.Atoi(index[1])
		}
		for above := o; o.kind == "PU" && above != nil; above = above.parent {
			above.cpus = above.cpus.Union(NewCPUSet(o.index))
		}
		objects, last = append(objects, o), o
	}
	return objects
}

// locality returns an object's CPUs. Memory and devices hang beside the CPUs that they are near.
func (o *hwlocObject) locality() CPUSet {
	for o.cpus.empty() {
		o = o.parent
	}
	return o.cpus
}

func compareWithHwloc(t *testing.T, m *Topology, objects []*hwlocObject) {
	want := map[string][]string{}
	var slow CPUSet
	hybrid := slices.ContainsFunc(objects, func(o *hwlocObject) bool { return strings.Contains(o.line, "cpukind=1") })
	for _, o := range objects {
		if levels[o.kind] != nil {
			want[o.kind] = append(want[o.kind], o.locality().String())
		}
		if hybrid && strings.Contains(o.line, "cpukind=0") {
			slow = slow.Union(o.cpus)
		}
		for _, nic := range m.NICs {
			if o.kind == "OSDev" && strings.Contains(o.line, `"`+nic.Name+`"`) && nic.Name != "mic0" { // A coprocessor has that name too.
				if near := m.where(func(c CPU) bool { return c.Node == nic.Node }); near != o.locality() {
					t.Errorf("%s is near %q, hwloc says %s", nic.Name, near, o.locality())
				}
			}
		}
	}
	for level, key := range levels {
		slices.Sort(want[level])
		if got := groups(m, key); !slices.Equal(got, slices.Compact(want[level])) {
			t.Errorf("%s: got %q, hwloc says %q", level, got, want[level])
		}
	}
	for _, core := range m.Cores() {
		if !slices.Contains(want["Core"], NewCPUSet(core...).String()) || len(m.Cores()) != len(want["Core"]) {
			t.Errorf("hwloc has no core %v, or not %d cores", core, len(m.Cores()))
		}
	}
	if got := m.where(func(c CPU) bool { return c.Efficiency }); got != slow {
		t.Errorf("the efficiency cores are %q, hwloc says %q", got, slow)
	}
}

func checkCapturePlans(t *testing.T, m *Topology) {
	r := pipeline
	if p := checkedPlan(t, m, r); p.Threads[0].CPU != Unpinned {
		t.Errorf("pins with nothing isolated: %s", summary(p))
	}
	r.Dedicated = true
	for _, nic := range append([]NIC{{Node: noNode}}, m.NICs...) {
		r.NIC = nic.Name
		p := checkedPlan(t, m, r)
		for _, thread := range p.Threads {
			c := m.cpu(thread.CPU)
			if thread.Wait != busyspin.Spin || c.Efficiency || c.L3 != m.cpu(p.Threads[0].CPU).L3 || nic.Node != noNode && c.Node != nic.Node {
				t.Errorf("want spinners on performance cores in one L3 near %+v, got %s", nic, summary(p))
			}
		}
		if nic.Name == "" {
			if err := p.Draw(t.Output(), m); err != nil {
				t.Error(err)
			}
		}
	}
}
