package pipeline

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"github.com/spindle/spindle/appliance/internal/keeper"
	"github.com/spindle/spindle/appliance/internal/machine"
	"github.com/spindle/spindle/appliance/internal/replay"
	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/internal/disk"
	"github.com/spindle/spindle/journal"
	"github.com/spindle/spindle/journal/archive"
	"github.com/spindle/spindle/journal/snapshot"
)

// State is a journal, and what its inputs have made of a service.
type State struct {
	Log     *journal.Log
	Service string
	Lineage uint64
	// Base is the snapshot that recovery started from, if any.
	Base keeper.Taken
	// Notices say what recovery found.
	Notices []string

	machine *machine.Machine
	feed    feedRing
}

// Recover loads the newest good snapshot in a data directory and replays the journal after it, or
// starts a journal there. feedEvents is how many events to keep in memory, or 0 for the default.
func Recover(ctx context.Context, dir string, options journal.Options, feedEvents int, newService func() service.Service, timeNs int64) (*State, error) {
	if archive.IsArchive(dir) {
		return nil, fmt.Errorf("%s is an archive, which a node must not change: make a data directory from it with restore", dir)
	}
	first, _ := journal.First(dir) // If there is no sound journal, Open makes one or says why not.
	store := snapshot.In(dir)
	base, err := replay.Find(store, newService, first, math.MaxUint64, replay.Newest)
	if err != nil {
		return nil, err
	}
	s := &State{machine: base.Machine}
	if err := s.feed.init(base.Instance, feedEvents); err != nil {
		return nil, err
	}
	if options.From = base.Sequence(); options.From > 0 {
		s.Base = keeper.Taken{Sequence: options.From, Path: store.Path(options.From)}
		if file, err := os.Stat(s.Base.Path); err == nil {
			s.Base.Bytes, options.KeepFree = file.Size(), keeper.Reserve(file.Size())
		}
	}
	if s.Log, err = openReadingAhead(dir, options, s.replayer(ctx, base)); err != nil {
		return nil, err
	}
	if err := s.finish(dir, store, base, timeNs); err != nil {
		return nil, errors.Join(err, s.Log.Close())
	}
	s.Service, s.Lineage = s.machine.Name(), s.machine.Epoch().Lineage
	return s, nil
}

func (s *State) replayer(ctx context.Context, base *replay.Base) func(*journal.Record) error {
	const checkEvery = 1 << 10
	return func(r *journal.Record) error {
		if r.Sequence%checkEvery == 1 && ctx.Err() != nil {
			return ctx.Err()
		}
		follows, err := base.Follows(r)
		if follows {
			_, err = s.machine.Apply(r, &s.feed)
		}
		return err
	}
}

// finish does what needs the directory's lock.
func (s *State) finish(dir string, store *snapshot.Store, base *replay.Base, timeNs int64) error {
	if s.Log.Last() < base.Sequence() {
		return fmt.Errorf("the journal ends at sequence %d, before %s: move that away if it is another node's; else restore a copy, or go on from it with `journal repair`",
			s.Log.Last(), store.Path(base.Sequence()))
	}
	s.Notices = s.Log.Notices()
	for _, skipped := range base.Skipped {
		notice := fmt.Sprintf("A snapshot was passed over, and the journal replayed from sequence %d instead: %v.", base.Sequence()+1, skipped.Err)
		if errors.Is(skipped.Err, snapshot.ErrDamaged) {
			if path, err := store.SetAside(skipped.Sequence); err == nil {
				notice += " It is now " + path + "."
			}
		}
		s.Notices = append(s.Notices, notice)
	}
	if s.Log.Last() == 0 {
		if err := s.commit(s.machine.Genesis(), timeNs); err != nil {
			return err
		}
	}
	return s.branchIfMarked(dir, timeNs)
}

// branchIfMarked starts a new lineage after a restore or a loss. Sequences and event numbers will
// be used again, so clients and subscribers must not take them for the old ones.
func (s *State) branchIfMarked(dir string, timeNs int64) error {
	marker := filepath.Join(dir, archive.NewLineageFile)
	if _, err := os.Stat(marker); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	s.Notices = append(s.Notices, fmt.Sprintf("A new history starts after sequence %d. Sessions and subscriptions of the old one have ended.", s.Log.Last()))
	if err := s.commit([]machine.Input{s.machine.NewLineage()}, timeNs); err != nil {
		return err
	}
	if err := os.Remove(marker); err != nil {
		return err
	}
	return disk.OS{}.SyncDir(dir)
}

// commit journals the node's own inputs as one batch, so that a crash leaves all or none.
func (s *State) commit(inputs []machine.Input, timeNs int64) error {
	batch := s.Log.NewBatch()
	for _, input := range inputs {
		last, lastNs := s.machine.Last()
		r := input.Record(last+1, max(timeNs, lastNs))
		batch.Append(r)
		if _, err := s.machine.Apply(r, &s.feed); err != nil {
			return err
		}
	}
	return s.Log.Commit(batch, s.machine.Epoch().Epoch, s.Log.Last())
}
