package disk

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/spindle/spindle/internal/testenv"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, path string) *os.File {
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	f, err := os.Create(path)
	must(t, err)
	t.Cleanup(func() { must(t, f.Close()) })
	return f
}

func check(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(testenv.Tool(t, program), args...).CombinedOutput()
	if err != nil {
		t.Errorf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}

func TestOtherToolsAcceptTheImage(t *testing.T) {
	testenv.Tool(t, Mke2fs.Name)
	contents := Contents{
		Boot: []File{
			{"EFI/BOOT/BOOTX64.EFI", []byte("loader")},
			{"EFI/Linux/spindle-a.efi", bytes.Repeat([]byte("kernel"), 100_000)},
			{"loader/loader.conf", []byte("timeout 0")},
		},
		Config: []File{{"spindle.toml", []byte("a = 1\n")}},
	}
	image := create(t, filepath.Join(t.TempDir(), "disk.img"))
	must(t, Write(t.Context(), image, contents))

	if out := check(t, "sgdisk", "-v", image.Name()); !strings.HasPrefix(strings.TrimSpace(out), "No problems found") {
		t.Errorf("sgdisk: %s", out)
	}
	check(t, "e2fsck", "-fn", fmt.Sprintf("%s?offset=%d", image.Name(), dataStart))
	checkFAT(t, image, bootStart, bootSize, contents.Boot)
	checkFAT(t, image, configStart, configSize, contents.Config)

	info, err := image.Stat()
	must(t, err)
	if used := info.Sys().(*syscall.Stat_t).Blocks * 512; used > 16*mib {
		t.Errorf("the image is not sparse: it takes %d MiB", used/mib)
	}
}

func checkFAT(t *testing.T, image *os.File, start, size int64, files []File) {
	t.Helper()
	alone := create(t, filepath.Join(t.TempDir(), "fat")) // fsck.vfat takes no offset.
	_, err := io.Copy(alone, io.NewSectionReader(image, start, 8*mib))
	must(t, err, alone.Truncate(size))
	if out := check(t, "fsck.vfat", "-n", alone.Name()); strings.Contains(out, "Warning") {
		t.Errorf("fsck.vfat: %s", out)
	}
	volume, err := fat32.Read(file.New(image, true), size, start, sectorSize)
	must(t, err)
	for _, want := range files {
		if got, err := fs.ReadFile(volume, want.Path); err != nil || !bytes.Equal(got, want.Data) {
			t.Errorf("%s differs: %v", want.Path, err)
		}
	}
}

// plug adds a disk to a fake root, and returns its boot partition's GUID.
func plug(t *testing.T, root, disk string, partitionNames ...string) string {
	device := create(t, filepath.Join(root, "dev", disk))
	must(t, device.Truncate(diskSize), writeTable(device))
	for i, name := range partitionNames {
		partition := fmt.Sprintf("%sp%d", disk, i+1)
		create(t, filepath.Join(root, "dev", partition))
		fmt.Fprintf(create(t, filepath.Join(root, "sys/block", disk, partition, "uevent")), "DEVNAME=%s\nPARTNAME=%s\n", partition, name)
	}
	table, err := gpt.Read(device, sectorSize, sectorSize)
	must(t, err)
	return strings.ToLower(table.Partitions[0].GUID)
}

func TestFindGoesByIdentity(t *testing.T) {
	root := t.TempDir()
	expect := func(guid, disk string) {
		t.Helper()
		want := Devices{Disk: filepath.Join(root, "dev", disk), Boot: filepath.Join(root, "dev", disk+"p1"), Config: filepath.Join(root, "dev", disk+"p2"), Data: filepath.Join(root, "dev", disk+"p3")}
		if got, err := Find(root, Identity{GUID: guid}); err != nil || got != want {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
	foreign := plug(t, root, "nvme0n1", "EFI", "root", dataName)
	if _, err := Find(root, Identity{}); !errors.Is(err, ErrNotFound) {
		t.Errorf("with a foreign disk alone: %v", err)
	}
	first := plug(t, root, "nvme1n1", bootName, configName, dataName)
	expect("", "nvme1n1")
	if _, err := Find(root, Identity{GUID: foreign}); !errors.Is(err, ErrNotFound) {
		t.Errorf("booted from elsewhere: %v", err)
	}

	second := plug(t, root, "nvme2n1", bootName, configName, dataName)
	expect(first, "nvme1n1")
	expect(second, "nvme2n1")
	if _, err := Find(root, Identity{}); err == nil || errors.Is(err, ErrNotFound) || !strings.Contains(err.Error(), "nvme1n1 nvme2n1") {
		t.Errorf("with two candidates: %v", err)
	}
}
