//go:build linux

package stored

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/diskfs/go-diskfs/backend/file"
	"github.com/diskfs/go-diskfs/filesystem/fat32"
	"github.com/diskfs/go-diskfs/partition/gpt"

	"github.com/spindle/spindle/internal/image/diary"
	"github.com/spindle/spindle/internal/image/partition"
	"github.com/spindle/spindle/internal/image/settings"
	"github.com/spindle/spindle/internal/image/slots"
	"github.com/spindle/spindle/internal/testenv/bootloader"
)

// "disk" is a whole disk with stand-ins for the loader and the kernel: each block that is not zero, and
// the last, named by its offset. "machine" is what a machine has written to its partitions, as folders.
const diskBlock = 4096

var (
	sectorSizes = []int{512, 4096}
	flashed     = settings.Settings{Config: []byte("auth = 'none'\n")}
	kept        = settings.Settings{Config: []byte("feed_rate = 1000\n"), Key: []byte("not a key")}
	proposed    = settings.Change{Settings: settings.Settings{Config: []byte("feed_rate = 2000\n")}, ID: "second", Within: time.Minute, MayHalt: true}
	trialTerms  = slots.Terms{Within: time.Minute, Health: 2}
)

func volume(dir string) func(bool, func(string) error) error {
	return func(_ bool, use func(string) error) error { return use(dir) }
}

func (g generation) recordImage(t *testing.T) {
	for _, size := range sectorSizes {
		g.recordDisk(t, size)
	}
	dir := files{"config/spindle.toml": flashed.Config}.writeTo(t, t.TempDir())

	store, err := settings.Open(volume(filepath.Join(dir, "config")), flashed, false)
	must(t, err)
	must(t, errors.Join(store.Propose(settings.Change{Settings: kept, ID: "first"}, true), store.Keep("first"), store.Propose(proposed, false)))

	boot := filepath.Join(dir, "boot")
	bootloader.Flash(t, boot, []byte("first build"))
	both, err := slots.Open(volume(boot), "spindle-a.efi")
	must(t, err)
	must(t, both.Install([]byte("second build"), trialTerms))

	var log diary.Diary
	_, err = log.Open(filepath.Join(dir, "logs"), []byte("a kernel's panic"))
	must(t, err)
	_, err1 := log.Write([]byte("a line\n"))
	_, err2 := log.CrashFile().WriteString("a crash")
	must(t, errors.Join(err1, err2))
	log.Close()
	g.pack(t, "machine", filesIn(t, dir))
}

func (g generation) recordDisk(t *testing.T, sectorSize int) {
	disk, err := os.Create(filepath.Join(t.TempDir(), "disk.img"))
	must(t, err)
	defer disk.Close()
	must(t, partition.Write(t.Context(), disk, partition.Format{SectorSize: sectorSize, Seed: []byte("test"), Time: time.Unix(1e9, 0)}, partition.Contents{
		Boot:   []partition.File{{Path: "EFI/BOOT/BOOTX64.EFI", Data: []byte("loader")}, {Path: "EFI/Linux/spindle-a.efi", Data: []byte("first build")}},
		Config: []partition.File{{Path: "spindle.toml", Data: flashed.Config}},
	}))
	_, err = partition.SwapNote(disk.Name(), true)
	must(t, err)
	info, err := disk.Stat()
	must(t, err)
	blocks, block, zeros := files{}, make([]byte, diskBlock), make([]byte, diskBlock)
	for at := int64(0); at < info.Size(); at += diskBlock {
		_, err := disk.ReadAt(block, at)
		must(t, err)
		if !bytes.Equal(block, zeros) || at+diskBlock == info.Size() {
			blocks[fmt.Sprint(at)] = slices.Clone(block)
		}
	}
	g.pack(t, fmt.Sprint("disk-", sectorSize), blocks)
}

// plugIn puts a disk below a new root, with the names that the kernel would show in sysfs.
func (g generation) plugIn(t *testing.T, sectorSize int) (root string, disk *os.File, table *gpt.Table) {
	root = files{"dev/vda": nil}.writeTo(t, t.TempDir())
	disk, err := os.OpenFile(filepath.Join(root, "dev/vda"), os.O_RDWR, 0)
	must(t, err)
	t.Cleanup(func() { _ = disk.Close() })
	for name, block := range g.files(t, fmt.Sprint("disk-", sectorSize)) {
		at, err1 := strconv.ParseInt(name, 10, 64)
		_, err2 := disk.WriteAt(block, at)
		must(t, errors.Join(err1, err2))
	}
	table, err = gpt.Read(disk, sectorSize, sectorSize)
	must(t, err)
	for i, p := range table.Partitions {
		name := fmt.Sprint("vda", i+1)
		files{"dev/" + name: nil, "sys/block/vda/" + name + "/uevent": []byte("PARTNAME=" + p.Name)}.writeTo(t, root)
	}
	return root, disk, table
}

func TestAFlashedDiskIsFoundConfiguredAndGrown(t *testing.T) {
	eachGeneration(t, func(t *testing.T, g generation) {
		for _, sectorSize := range sectorSizes {
			root, disk, table := g.plugIn(t, sectorSize)
			name, config := disk.Name(), table.Partitions[1]
			want := partition.Devices{Disk: name, Boot: name + "1", Config: name + "2", Data: name + "3"}
			if found, err := partition.Find(root, partition.Identity{GUID: table.Partitions[0].GUID}); err != nil || found != want {
				t.Errorf("found %+v: %v", found, err)
			}
			if was, err := partition.SwapNote(name, false); err != nil || !was {
				t.Errorf("the note of a restart is not found: %v", err)
			}

			keys := files{"new.toml": []byte("node_key = 'node-test-only-a.key'\n")}.writeTo(t, g.unpack(t, "test-keys"))
			spindle.run(t, "image", "configure", name, "--config", filepath.Join(keys, "new.toml"))
			fat, err := fat32.Read(file.New(disk, true), config.GetSize(), config.GetStart(), int64(sectorSize))
			must(t, err)
			for _, name := range []string{"spindle.toml", "node.key"} {
				if text, err := fs.ReadFile(fat, name); err != nil || !bytes.Contains(text, []byte("test-only-a")) {
					t.Errorf("%s is %.80q: %v", name, text, err)
				}
			}

			must(t, disk.Truncate(4<<30))
			if err := partition.GrowPartition(name); !errors.Is(err, syscall.ENOTTY) { // Its last step tells the kernel of a device.
				must(t, err)
			}
			grown, err := gpt.Read(disk, sectorSize, sectorSize)
			must(t, err)
			if data := grown.Partitions[2]; data.Start != table.Partitions[2].Start || data.GetSize() < 3<<30 {
				t.Errorf("the data partition has become %+v", data)
			}
		}
	})
}

func TestAMachineKeepsItsSettingsSlotsAndDiary(t *testing.T) {
	eachGeneration(t, func(t *testing.T, g generation) {
		dir := g.unpack(t, "machine")

		store, err := settings.Open(volume(filepath.Join(dir, "config")), flashed, false)
		must(t, err)
		if _, change := store.InForce(); fmt.Sprint(change) != fmt.Sprint(&proposed) || store.Last().ID != "first" {
			t.Errorf("on trial is %v, after %v", change, store.Last())
		}
		must(t, store.Undo("a test"))
		if now, _ := store.InForce(); fmt.Sprint(now) != fmt.Sprint(kept) {
			t.Errorf("kept is %q", now)
		}

		both, err := slots.Open(volume(filepath.Join(dir, "boot")), "spindle-b+1.conf")
		must(t, err)
		if s := both.State(); s.Trial == nil || *s.Trial != trialTerms || s.Other.Build != fmt.Sprintf("%x", sha256.Sum256([]byte("first build"))) {
			t.Errorf("the slots are %+v", s)
		}
		must(t, errors.Join(both.Keep(), both.TryOther(trialTerms)))

		var log diary.Diary
		crashes, err := log.Open(filepath.Join(dir, "logs"), nil)
		must(t, err)
		defer log.Close()
		if p := log.Read(); crashes != 2 || p.Log != "a line\n" || !strings.HasSuffix(p.Crash, "a crash") || !strings.HasSuffix(p.KernelPanic, "a kernel's panic") {
			t.Errorf("after %d crashes the diary has %+v", crashes, p)
		}
	})
}
