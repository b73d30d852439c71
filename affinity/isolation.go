package affinity

import (
	"slices"
	"strings"
)

// readIsolation believes sysfs over the command line, which also shows what the kernel ignored.
func (d *discovery) readIsolation() {
	isolated, reported := d.list(cpuDir + "/isolated")
	asked := d.askedAtBoot("isolcpus")
	if !reported {
		isolated = asked // Kernels had isolcpus long before they had the file.
	}
	tickless, _ := d.list(cpuDir + "/nohz_full")
	d.Isolated, d.Tickless = isolated.Intersection(d.online), tickless.Intersection(d.online)

	if ignored := asked.Difference(isolated); !ignored.empty() {
		d.warn("the kernel ignored isolcpus for %s: it needs CONFIG_CPU_ISOLATION and one CPU left over; see dmesg", ignored.phrase())
	}
	if ignored := d.askedAtBoot("nohz_full").Difference(tickless); !ignored.empty() {
		d.warn("the kernel ignored nohz_full for %s: it needs CONFIG_NO_HZ_FULL and one CPU left over; see dmesg", ignored.phrase())
	}
}

// askedAtBoot returns the online CPUs that a kernel parameter names. An isolcpus with flags
// isolates from the scheduler only if "domain" is among them.
func (d *discovery) askedAtBoot(parameter string) CPUSet {
	cmdline, _ := d.text("proc/cmdline")
	var asked CPUSet
	for word := range strings.FieldsSeq(strings.ReplaceAll(cmdline, `"`, "")) {
		if word == "--" { // The rest is for init.
			break
		}
		name, list, _ := strings.Cut(word, "=")
		if strings.ReplaceAll(name, "-", "_") != parameter {
			continue
		}
		possible, _ := d.list(cpuDir + "/possible")
		set, err := parseList(list, possible.Union(d.online).last())
		if err != nil {
			d.warn("correct %s on the kernel's command line: %v", parameter, err)
		} else if flags, _ := splitFlags(list); len(flags) == 0 || slices.Contains(flags, "domain") {
			asked = set
		}
	}
	return asked.Intersection(d.online)
}
