package image

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/klauspost/compress/zstd"
	"github.com/u-root/u-root/pkg/cpio"
	"golang.org/x/sys/unix"

	"github.com/spindle/spindle/image/internal/drivers"
)

var (
	// fileSystemModules are loaded at every boot. vfat asks for its code pages only when it mounts.
	fileSystemModules = []string{"ext4", "vfat", "nls_cp437", "nls_ascii", "efivarfs"}

	// deviceModules are loaded where their hardware is found.
	deviceModules = []string{
		"virtio_pci", "virtio_net", "virtio_blk", "virtio_scsi",
		"nvme", "vmd", "ahci", "sd_mod",
		"e1000", "e1000e", "igb", "igbvf", "igc", "ixgbe", "ixgbevf", "i40e", "iavf", "ice",
		"i6300esb", "iTCO_wdt", "lpc_ich", "i2c_i801", "wdat_wdt", "hpwdt", "ipmi_si", "button", "evdev", "efi_pstore",
		"intel_uncore_frequency", "intel_uncore_frequency_tpmi", "intel_vsec", "intel_vsec_tpmi", "acpi_cpufreq",
		"softdog", "ipmi_watchdog", "8021q", "msr", // These have no modalias, and are loaded by name.
	}
)

// packInitramfs returns the compressed root file system: the program, and the drivers out of a
// kernel's module folder.
func packInitramfs(program []byte, modules fs.FS) ([]byte, error) {
	driverFiles, err := driverRecords(modules)
	if err != nil {
		return nil, err
	}
	records := append([]cpio.Record{
		cpio.Directory("dev", 0o755),
		cpio.CharDev("dev/console", 0o600, 5, 1), // The kernel opens it for init's output.
		cpio.CharDev("dev/null", 0o666, 1, 3),    // Go's runtime opens it where there is no console.
		cpio.Directory("tmp", 0o1777),
		fileRecord(initPath, program, 0o755),
	}, driverFiles...)
	cpio.MakeAllReproducible(records)

	var packed bytes.Buffer
	compressor, err := zstd.NewWriter(&packed)
	if err != nil {
		return nil, err
	}
	archive := cpio.Newc.Writer(compressor)
	if err := errors.Join(cpio.WriteRecords(archive, records), cpio.WriteTrailer(archive), compressor.Close()); err != nil {
		return nil, fmt.Errorf("pack the initramfs: %w", err)
	}
	return packed.Bytes(), nil
}

func driverRecords(modules fs.FS) ([]cpio.Record, error) {
	all, err := drivers.ReadIndex(modules)
	if err != nil {
		return nil, err
	}
	chosen, err := all.Select(slices.Concat(fileSystemModules, deviceModules)...)
	if err != nil {
		return nil, err
	}
	catalog, err := json.Marshal(chosen)
	if err != nil {
		return nil, err
	}
	records := []cpio.Record{cpio.Directory(driversDir, 0o755), fileRecord(catalogPath, catalog, 0o644)}
	for _, name := range chosen.Names() {
		if chosen[name].BuiltIn {
			continue
		}
		code, err := chosen[name].Read(modules)
		if err != nil {
			return nil, fmt.Errorf("read the module %s: %w", name, err)
		}
		records = append(records, fileRecord(modulePath(name), code, 0o644))
	}
	return records, nil
}

func modulePath(name string) string { return driversDir + "/" + name + ".ko" }

func fileRecord(path string, data []byte, permissions uint64) cpio.Record {
	return cpio.StaticRecord(data, cpio.Info{Name: path, Mode: unix.S_IFREG | permissions})
}
