package affinity

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

const (
	cpuDir  = "sys/devices/system/cpu"
	nodeDir = "sys/devices/system/node"
	netDir  = "sys/class/net"
)

// tree reads the small text files of /sys and /proc. Any of them may be absent.
type tree struct {
	fs      fs.FS
	garbled []string // Files that were there but made no sense.
}

func cpuFile(cpu int, name string) string { return fmt.Sprintf("%s/cpu%d/%s", cpuDir, cpu, name) }

func (r *tree) text(name string) (string, bool) {
	data, err := fs.ReadFile(r.fs, name)
	return strings.Trim(string(data), " \t\r\n\x00"), err == nil
}

func (r *tree) lines(name string) []string {
	if text, _ := r.text(name); text != "" {
		return strings.Split(text, "\n")
	}
	return nil
}

func (r *tree) number(name string) (int, bool) {
	text, ok := r.text(name)
	n, err := strconv.Atoi(text)
	return n, ok && err == nil
}

// list reads a file in the form "0-3,8".
func (r *tree) list(name string) (CPUSet, bool) { return r.set(name, ParseCPUSet) }

// listOrMask reads a list, or else the hexadecimal mask that is all an old kernel has.
func (r *tree) listOrMask(listName, maskName string) (CPUSet, bool) {
	if set, ok := r.list(listName); ok {
		return set, true
	}
	return r.set(maskName, ParseMask)
}

func (r *tree) set(name string, parse func(string) (CPUSet, error)) (CPUSet, bool) {
	text, ok := r.text(name)
	if !ok || text == "(null)" { // Some kernels print that for a mask that was never set up.
		return CPUSet{}, ok
	}
	set, err := parse(text)
	if err != nil {
		r.garbled = append(r.garbled, "/"+name)
	}
	return set, err == nil
}

// entries returns what follows prefix in the names in dir.
func (r *tree) entries(dir, prefix string) []string {
	var suffixes []string
	entries, _ := fs.ReadDir(r.fs, dir) // An unreadable folder counts as empty.
	for _, entry := range entries {
		if suffix, ok := strings.CutPrefix(entry.Name(), prefix); ok {
			suffixes = append(suffixes, suffix)
		}
	}
	return suffixes
}

// numbered returns the numbers of entries such as cpu12 or node3, ascending.
func (r *tree) numbered(dir, prefix string) []int {
	var numbers []int
	for _, suffix := range r.entries(dir, prefix) {
		if n, err := parseCPU(suffix, noLastCPU); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}
