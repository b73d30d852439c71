package appliance

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spindle/spindle/internal/disk"
	"github.com/spindle/spindle/journal"
	"github.com/spindle/spindle/journal/archive"
	"github.com/spindle/spindle/journal/snapshot"
)

// Repaired is what Repair did, or would do.
type Repaired struct {
	// Needed is false if the journal is sound.
	Needed bool `json:"needed"`
	// LastSequence is the last input that the node will have. Those after it are lost, up to at
	// least HighestSequence.
	LastSequence    uint64 `json:"last_sequence"`
	HighestSequence uint64 `json:"highest_sequence"`
	// Files hold the bytes that were given up.
	Files []string `json:"files"`
}

// Repair makes the damaged data directory of a stopped node fit to start, from its newest whole
// snapshot and the inputs that follow on from it. Unless apply is set it only reports.
func Repair(dir string, apply bool) (Repaired, error) {
	if archive.IsArchive(dir) {
		return Repaired{}, fmt.Errorf("%s is an archive: restore from it, up to a sequence before the damage", dir)
	}
	covered, err := newestWhole(snapshot.In(dir))
	if err != nil {
		return Repaired{}, err
	}
	loss, err := journal.AcceptLoss(dir, covered, false)
	if err == nil && apply && loss.Changed {
		// First, so that no crash can leave a shortened history under the old lineage.
		if err = os.WriteFile(filepath.Join(dir, archive.NewLineageFile), nil, 0o600); err == nil {
			err = disk.OS{}.SyncDir(dir)
		}
		if err == nil {
			loss, err = journal.AcceptLoss(dir, covered, true)
		}
	}
	return Repaired{loss.Changed, loss.Last, max(loss.Highest, loss.Last), append([]string{}, loss.Files...)}, err
}

func newestWhole(store *snapshot.Store) (uint64, error) {
	sequences, err := store.List()
	for _, sequence := range slices.Backward(sequences) {
		if _, _, err := store.Check(sequence); !errors.Is(err, snapshot.ErrDamaged) {
			return sequence, err
		}
	}
	return 0, err
}
