package keeper

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spindle/spindle/journal/snapshot"
)

// spareSnapshots are kept behind the newest, with the journal from the oldest on, in case the
// newest turns out to be damaged.
const spareSnapshots = 1

// retention belongs to the Keeper's main goroutine.
type retention struct {
	allowed uint64 // The snapshots make the sequences before it needless.
	trimmed uint64 // What the journal was last asked to trim before.
}

// prune removes the snapshots behind the spares, and lets the journal be trimmed as far. It
// counts only snapshots that it has just read from the disk and found whole, and none newer than
// the one that this binary has been seen to load.
func (k *Keeper) prune(spares int) error {
	store := k.snapshots.store
	sequences, err := store.List()
	if err != nil {
		return err
	}
	good := 0
	for _, sequence := range slices.Backward(sequences) {
		switch {
		case sequence > k.newest.Load():
		case good > spares || sequence+1 < k.journal.First():
			err = errors.Join(err, store.Remove(sequence))
		case k.isWhole(sequence):
			if good++; good > spares {
				k.retention.allowed = sequence
			}
		}
	}
	return errors.Join(err, k.trim())
}

// isWhole sets a damaged snapshot aside, and makes another due if that was the newest.
func (k *Keeper) isWhole(sequence uint64) bool {
	s := &k.snapshots
	_, _, err := s.store.Check(sequence)
	if errors.Is(err, snapshot.ErrDamaged) {
		_, asideErr := s.store.SetAside(sequence)
		k.Log.Error("a snapshot has rotted and is set aside: check the disk", "cause", errors.Join(err, asideErr))
		s.last.Sequence, k.retention.allowed = 0, 0
	}
	return err == nil
}

// trim keeps the record at the snapshot's own sequence, which ties the two together, and likewise
// the last that a copy has.
func (k *Keeper) trim() error {
	r, held := &k.retention, k.held()
	if before := min(r.allowed, held); !k.KeepWholeJournal && before > r.trimmed {
		if err := k.journal.Trim(before); err != nil {
			return err
		}
		r.trimmed = before
	}
	if k.journal.Full() && held < r.allowed {
		return fmt.Errorf("the disk is full, and the journal is held from sequence %d for the archive or a backup: let that catch up", held)
	}
	return nil
}
