package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/diskfs/go-diskfs/partition/gpt"
)

// ErrNotFound means that the disk has not appeared, or not yet.
var ErrNotFound = errors.New("no disk has the partitions that were booted from")

// Devices are the device files of one disk's partitions.
type Devices struct {
	Boot   string
	Config string
	Data   string
}

// Find looks below root, which holds sys and dev, for the disk whose boot partition has the given
// GUID. With no GUID any Spindle disk will do. It refuses to choose between several, and opens no
// disk that lacks Spindle's partition names.
func Find(root, bootGUID string) (Devices, error) {
	disks, err := os.ReadDir(filepath.Join(root, "sys/block"))
	if err != nil {
		return Devices{}, err
	}
	var found Devices
	var names []string
	notFound := ErrNotFound
	for _, disk := range disks {
		named := partitions(root, disk.Name())
		if named[bootName] == "" || named[configName] == "" || named[dataName] == "" {
			continue
		}
		switch ok, err := hasPartition(filepath.Join(root, "dev", disk.Name()), bootGUID); {
		case err != nil:
			notFound = fmt.Errorf("%w; cannot read %s: %w", notFound, disk.Name(), err)
		case ok:
			found, names = Devices{Boot: named[bootName], Config: named[configName], Data: named[dataName]}, append(names, disk.Name())
		}
	}
	switch len(names) {
	case 0:
		return Devices{}, notFound
	case 1:
		return found, nil
	default:
		return Devices{}, fmt.Errorf("cannot tell which of the disks %s is this node's: remove or wipe all but one", strings.Join(names, ", "))
	}
}

// partitions maps the GPT names on a disk to device files, for those that exist already.
func partitions(root, disk string) map[string]string {
	named := map[string]string{}
	dir := filepath.Join(root, "sys/block", disk)
	entries, _ := os.ReadDir(dir) // A disk that vanished has no partitions.
	for _, entry := range entries {
		uevent, readErr := os.ReadFile(filepath.Join(dir, entry.Name(), "uevent"))
		device := filepath.Join(root, "dev", entry.Name())
		if _, err := os.Stat(device); err != nil || readErr != nil {
			continue
		}
		for line := range strings.SplitSeq(string(uevent), "\n") {
			if name, ok := strings.CutPrefix(line, "PARTNAME="); ok {
				named[name] = device
			}
		}
	}
	return named
}

// hasPartition reads the table itself, because Linux 6.12 shows no partition GUIDs in sysfs.
func hasPartition(device, guid string) (bool, error) {
	if guid == "" {
		return true, nil
	}
	disk, err := os.Open(device)
	if err != nil {
		return false, err
	}
	defer disk.Close()
	table, err := gpt.Read(disk, sectorSize, sectorSize)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(table.Partitions, func(p *gpt.Partition) bool { return strings.EqualFold(p.GUID, guid) }), nil
}
