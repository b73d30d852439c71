package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/spindle/spindle/internal/image/partition"
	"github.com/spindle/spindle/internal/sys/rest"
)

const (
	journalMount = "/journal"
	nodeFolder   = "node"
	logFolder    = "logs"
	// movedName is a file on the data partition. It says that the journal has been on another disk.
	movedName = "journal-is-on-its-own-disk"
)

// JournalDisk names a disk for the node's data directory, by one of the two. The zero value means
// the data partition.
type JournalDisk struct {
	// Serial is a whole disk's serial number or WWID. The disk is formatted if it is blank.
	Serial string `toml:"serial"`
	// Label is that of an ext4 on a disk or a partition. It starts with "spindle-".
	Label string `toml:"label"`
}

// Check finds what is wrong on any machine.
func (j JournalDisk) Check() error {
	switch {
	case j.Serial != "" && j.Label != "":
		return errors.New("the journal's disk has both a serial and a label: leave out one")
	case len(j.Serial) > 256 || strings.TrimSpace(j.Serial) != j.Serial:
		return fmt.Errorf("%.80q is no serial number: give up to 256 bytes, with no space at either end", j.Serial)
	case j.Label != "" && !partition.IsJournalLabel(j.Label):
		return fmt.Errorf(`%.80q cannot label the journal's disk: use up to 16 bytes that start with "spindle-", other than "spindle-data"`, j.Label)
	}
	return nil
}

func (s *System) growPartition() error { return partition.GrowPartition(s.devices.Disk) }

func (s *System) mountData() (err error) {
	s.dataFault = s.mountGrown(s.devices.Data, dataMount)
	return s.dataFault
}

func (s *System) mountGrown(device, target string) error {
	if err := mount(device, target, "ext4", inert|unix.MS_NOATIME); err != nil {
		return fmt.Errorf("%w: repair it with e2fsck on another machine", err)
	}
	if err := partition.GrowFileSystem(device, target); err != nil {
		s.notice("could not " + err.Error())
	}
	if err := os.MkdirAll(filepath.Join(target, nodeFolder), 0o700); err != nil {
		return err
	}
	unix.Sync() // What the node makes durable in the folder needs the folder to be durable too.
	return nil
}

// OpenData returns the node's data directory: DataDir, or one on the journal's own disk, for which
// it waits up to a minute. It refuses to start afresh in one place while the journal is in the
// other; hasJournal looks into a directory for it. Call it once.
func (s *System) OpenData(ctx context.Context, j JournalDisk, hasJournal func(dir string) bool) (string, error) {
	if !IsInit() {
		return "", errNotInit
	}
	if err := errors.Join(j.Check(), s.dataFault); err != nil {
		return s.DataDir, err
	}
	if err := checkPlace(dataMount, j, hasJournal(s.DataDir)); err != nil || j == (JournalDisk{}) {
		return s.DataDir, err
	}
	if err := s.mountJournal(ctx, j); err != nil {
		return s.DataDir, fmt.Errorf("the journal's disk %q: %w", j.Serial+j.Label, err)
	}
	err := os.WriteFile(filepath.Join(dataMount, movedName), nil, 0o644)
	unix.Sync()
	return filepath.Join(journalMount, nodeFolder), err
}

func checkPlace(partition string, j JournalDisk, partitionHasJournal bool) error {
	_, err := os.Stat(filepath.Join(partition, movedName))
	switch own := j != (JournalDisk{}); {
	case own && partitionHasJournal:
		return errors.New("the configuration has a [journal_disk], but there is a journal on the data partition, which would be left behind: " +
			"take the table out, or move the folder node to the other disk on another machine")
	case !own && !partitionHasJournal && err == nil:
		return errors.New("the journal has been on a disk of its own, and the configuration names none: " +
			"put [journal_disk] back, or flash the image again to start empty")
	}
	return nil
}

func (s *System) mountJournal(ctx context.Context, j JournalDisk) error {
	var device string
	if err := s.awaitDisk(ctx, func() (err error) {
		device, err = partition.FindJournal("/", j.Serial, j.Label)
		return err
	}); err != nil {
		return err
	}
	if device == s.devices.Disk {
		return errors.New("that is the disk with the data partition: leave [journal_disk] out")
	}
	formatted, err := partition.Claim(device)
	if err != nil {
		return err
	}
	if formatted {
		s.notice(fmt.Sprintf("the journal's disk %q was blank, and has been formatted", j.Serial))
	}
	return s.mountGrown(device, journalMount)
}

// awaitDisk waits, because controllers find their disks in the background. Those may need further
// drivers.
func (s *System) awaitDisk(ctx context.Context, find func() error) error {
	ctx, cancel := context.WithTimeout(ctx, diskTimeout)
	defer cancel()
	for {
		err := find()
		if !errors.Is(err, partition.ErrNotFound) {
			return err
		}
		if err := s.probeDevices(); err != nil {
			s.log.Warn("could not load device drivers", "error", err)
		}
		if !rest.For(ctx, 100*time.Millisecond) {
			return err
		}
	}
}
