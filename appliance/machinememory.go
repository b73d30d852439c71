package appliance

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// lockMemory touches and locks all that the process has mapped, so that a ring's first lap takes
// no page fault. Go's reservations are mapped without access, and cost nothing.
//
// Later mappings are locked only as they are touched. Go gives locked memory back by mapping it
// anew, which would otherwise fill it again at once.
func lockMemory() error {
	mapped, resident := memoryFigure("/proc/self/status", "VmData"), memoryFigure("/proc/self/status", "RssAnon")
	if untouched, free := mapped-min(resident, mapped), memoryFigure("/proc/meminfo", "MemAvailable"); untouched > free/2 {
		return fmt.Errorf("touching the last %d MiB would take over half of the %d MiB that are free: add memory", untouched>>20, free>>20)
	}
	if err := unix.Mlockall(unix.MCL_CURRENT); err != nil {
		return err
	}
	return unix.Mlockall(unix.MCL_CURRENT | unix.MCL_FUTURE | unix.MCL_ONFAULT)
}

// memoryFigure returns the bytes of a line such as "VmData: 12 kB", or 0 if there is none.
func memoryFigure(file, name string) uint64 {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(line); len(words) == 3 && words[0] == name+":" {
			kib, _ := strconv.ParseUint(words[1], 10, 64)
			return kib << 10
		}
	}
	return 0
}
