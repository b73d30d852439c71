package affinity

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

func (d *discovery) readCgroups() {
	d.Allowed = d.online
	d.readCpuset()
	for _, dir := range d.cgroupDirs("cpu") {
		if quota := d.quota(dir); quota > 0 && (d.Quota == 0 || quota < d.Quota) {
			d.Quota = quota
		}
	}
	for _, line := range d.lines("proc/self/status") {
		if list, ok := strings.CutPrefix(line, "Cpus_allowed_list:"); ok {
			mask, _ := ParseCPUSet(list) // Empty stands for unknown.
			d.Inherited = mask.Intersection(d.online)
		}
	}
}

// readCpuset takes the nearest cpuset: a version 2 cgroup has the files only if its parent enables
// the controller.
func (d *discovery) readCpuset() {
	for _, dir := range d.cgroupDirs("cpuset") {
		cpus := d.cpuset(dir)
		if cpus.empty() {
			continue
		}
		if cpus.Intersection(d.online).empty() {
			d.warn("ignored the cpuset in /%s, because none of its CPUs (%s) is online", dir, cpus)
			return
		}
		d.Allowed = cpus.Intersection(d.online)
		if kind, _ := d.text(dir + "/cpuset.cpus.partition"); kind == "isolated" {
			d.Isolated = d.Isolated.Union(d.Allowed)
		}
		return
	}
}

func (d *discovery) cpuset(dir string) CPUSet {
	// Version 2, version 1, and version 1 mounted with noprefix.
	for _, name := range []string{"cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus", "effective_cpus", "cpus"} {
		if cpus, _ := d.list(dir + "/" + name); !cpus.empty() {
			return cpus
		}
	}
	return CPUSet{}
}

// quota returns one cgroup's limit in CPUs, or 0. "No limit" is "max" in version 2 and -1 in version 1.
func (d *discovery) quota(dir string) float64 {
	runtimeUs, _ := d.number(dir + "/cpu.cfs_quota_us")
	periodUs, _ := d.number(dir + "/cpu.cfs_period_us")
	if text, ok := d.text(dir + "/cpu.max"); ok {
		runtimeText, periodText, _ := strings.Cut(text, " ")
		runtimeUs, _ = strconv.Atoi(runtimeText)
		periodUs, _ = strconv.Atoi(periodText)
	}
	if runtimeUs <= 0 || periodUs <= 0 {
		return 0
	}
	return float64(runtimeUs) / float64(periodUs)
}

// cgroupDirs returns the folder of the process's cgroup for a controller, then its visible ancestors.
func (d *discovery) cgroupDirs(controller string) []string {
	group, v1 := d.membership(controller)
	for _, m := range d.mounts() {
		if !m.serves(controller, v1) {
			continue
		}
		// A container may have only its own part of the hierarchy mounted.
		below, ok := strings.CutPrefix(group+"/", strings.TrimSuffix(m.root, "/")+"/")
		if !ok {
			continue
		}
		var dirs []string
		for below = path.Clean("/" + below); ; below = path.Dir(below) {
			dirs = append(dirs, strings.TrimPrefix(path.Join(m.point, below), "/"))
			if below == "/" {
				return dirs
			}
		}
	}
	return nil
}

// membership returns the process's cgroup. A controller that no version 1 hierarchy has taken
// belongs to version 2.
func (d *discovery) membership(controller string) (group string, v1 bool) {
	lines := d.lines("proc/self/cgroup")
	if len(lines) == 0 && controller == "cpuset" {
		return d.text("proc/self/cpuset")
	}
	for _, line := range lines {
		fields := strings.SplitN(line, ":", 3) // id:controllers:path
		switch {
		case len(fields) < 3:
		case slices.Contains(strings.Split(fields[1], ","), controller):
			return fields[2], true
		case fields[1] == "":
			group = fields[2]
		}
	}
	return group, false
}

// mount says that the folder root of a file system appears at point.
type mount struct{ root, point, kind, options string }

func (m mount) serves(controller string, v1 bool) bool {
	if !v1 {
		return m.kind == "cgroup2"
	}
	return m.kind == controller || m.kind == "cgroup" && slices.Contains(strings.Split(m.options, ","), controller)
}

// mounts reads mountinfo, or else the older table, which does not tell a mount's root.
func (d *discovery) mounts() []mount {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	var mounts []mount
	for _, line := range d.lines("proc/self/mountinfo") {
		before, after, _ := strings.Cut(line, " - ")
		if head, tail := strings.Fields(before), strings.Fields(after); len(head) >= 5 && len(tail) >= 2 {
			mounts = append(mounts, mount{unescape(head[3]), unescape(head[4]), tail[0], tail[len(tail)-1]})
		}
	}
	if len(mounts) > 0 {
		return mounts
	}
	for _, line := range d.lines("proc/mounts") {
		if fields := strings.Fields(line); len(fields) >= 4 {
			mounts = append(mounts, mount{"/", unescape(fields[1]), fields[2], fields[3]})
		}
	}
	return mounts
}
