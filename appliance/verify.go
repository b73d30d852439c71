package appliance

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"

	"github.com/spindle/spindle/appliance/internal/replay"
	"github.com/spindle/spindle/journal"
	"github.com/spindle/spindle/journal/snapshot"
)

// Verified is what Verify found.
type Verified struct {
	// FirstSequence and LastSequence are those of the records that were read, or zeros.
	FirstSequence uint64 `json:"first_sequence"`
	LastSequence  uint64 `json:"last_sequence"`
	// SHA256 is over those records, each as its header and payload. It does not depend on how they
	// were batched, so a journal and its archive give the same.
	SHA256 string `json:"sha256"`
	// Snapshots are the sequences of those that are whole.
	Snapshots []uint64 `json:"snapshots"`
	// Notices are harmless. Faults are not.
	Notices []string `json:"notices"`
	Faults  []string `json:"faults"`
}

// Verify checks the checksums of a range of records, and of every snapshot. Damage to the journal
// is an error, and damage to a snapshot one of the Faults.
func Verify(ctx context.Context, r Range) (Verified, error) {
	v, sum := Verified{Snapshots: []uint64{}, Notices: []string{}, Faults: []string{}}, sha256.New()
	records := bufio.NewWriterSize(sum, 1<<16) // A hash cannot fail.
	end, err := replay.Range(ctx, r.Dir, r.From, r.To, func(record *journal.Record) error {
		if v.LastSequence = record.Sequence; v.FirstSequence == 0 {
			v.FirstSequence = record.Sequence
		}
		_, err := records.Write(record.Bytes())
		return err
	})
	if err != nil {
		return v, err
	}
	if v.LastSequence < max(r.From, r.To) {
		return v, fmt.Errorf("the journal does not hold sequence %d, so the digest would be of another range: leave --from and --to out to see its range", max(r.From, r.To))
	}
	_ = records.Flush()
	v.SHA256 = hex.EncodeToString(sum.Sum(nil))
	if end.Torn {
		v.Notices = append(v.Notices, fmt.Sprintf("%s ends in an unfinished batch at offset %d, which a start would cut.", end.File, end.Offset))
	}
	return v, v.checkSnapshots(snapshot.In(r.Dir))
}

func (v *Verified) checkSnapshots(store *snapshot.Store) error {
	sequences, err := store.List()
	for _, sequence := range sequences {
		if _, _, err := store.Check(sequence); err == nil {
			v.Snapshots = append(v.Snapshots, sequence)
		} else if !errors.Is(err, fs.ErrNotExist) { // A live node may just have removed it.
			v.Faults = append(v.Faults, err.Error())
		}
	}
	return err
}
