// Package disk writes the appliance's partitions into a file, and finds them again at boot.
//
//	1 MiB | spindle-boot, FAT32 | spindle-config, FAT32 | spindle-data, ext4 | 1 MiB
//
// The partition table and its copy take the two ends. Data comes last, so that it can grow.
package disk

import (
	"context"
	"fmt"
	"os"

	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/spindle/spindle/image/internal/tool"
)

const (
	mib        = 1 << 20
	sectorSize = 512
	diskSize   = dataStart + dataSize + mib

	bootStart   = mib
	bootSize    = 512 * mib
	configStart = bootStart + bootSize
	configSize  = 48 * mib // go-diskfs makes the FAT of some sizes too short, 64 MiB among them.
	dataStart   = configStart + configSize
	dataSize    = 2048 * mib

	bootName   = "spindle-boot"
	configName = "spindle-config"
	dataName   = "spindle-data"

	// SlotSize bounds a unified kernel image, so that the boot partition has room for two.
	SlotSize = 240 * mib
)

// Mke2fs is the program that Write runs.
var Mke2fs = tool.Tool{Name: "mke2fs", Package: "e2fsprogs"}

// File is a file to put on a partition. Its path is relative, with slashes. It must not be
// empty: go-diskfs gives an empty file a cluster, which fsck takes for damage.
type File struct {
	Path string
	Data []byte
}

// Contents are the files of the two FAT partitions. The data partition starts empty.
type Contents struct {
	Boot   []File
	Config []File
}

// Write turns an empty file, opened by an absolute path, into a sparse disk image.
func Write(ctx context.Context, image *os.File, contents Contents) error {
	if err := image.Truncate(diskSize); err != nil {
		return err
	}
	if err := writeExt4(ctx, image.Name()); err != nil {
		return fmt.Errorf("make the data partition: %w", err)
	}
	if err := writeFAT(image, bootStart, bootSize, "SPINDLEBOOT", contents.Boot); err != nil {
		return fmt.Errorf("make the boot partition: %w", err)
	}
	if err := writeFAT(image, configStart, configSize, "SPINDLECONF", contents.Config); err != nil {
		return fmt.Errorf("make the configuration partition: %w", err)
	}
	return writeTable(image)
}

func writeTable(image *os.File) error {
	table := gpt.Table{
		LogicalSectorSize: sectorSize, PhysicalSectorSize: sectorSize, ProtectiveMBR: true,
		Partitions: []*gpt.Partition{
			{Index: 1, Name: bootName, Type: gpt.EFISystemPartition, Start: bootStart / sectorSize, Size: bootSize},
			{Index: 2, Name: configName, Type: gpt.MicrosoftBasicData, Start: configStart / sectorSize, Size: configSize},
			{Index: 3, Name: dataName, Type: gpt.LinuxFilesystem, Start: dataStart / sectorSize, Size: dataSize},
		},
	}
	if err := table.Write(image, diskSize); err != nil {
		return fmt.Errorf("write the partition table: %w", err)
	}
	return nil
}

// writeExt4 makes a file system for few large files. With meta_bg it can grow online to any size.
func writeExt4(ctx context.Context, path string) error {
	const blockSize = 4096
	_, err := Mke2fs.Run(ctx, tool.Call{Args: []string{
		"-q", "-F", "-t", "ext4", "-T", "largefile", "-L", dataName, "-m", "0", "-e", "remount-ro",
		"-b", fmt.Sprint(blockSize), "-J", "size=64", "-O", "meta_bg,^resize_inode",
		"-E", fmt.Sprintf("offset=%d,root_owner=0:0,lazy_journal_init=1", dataStart),
		path, fmt.Sprint(dataSize / blockSize),
	}})
	return err
}
