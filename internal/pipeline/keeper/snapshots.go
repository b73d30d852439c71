package keeper

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"time"

	"github.com/spindle/spindle/internal/journal"
	"github.com/spindle/spindle/internal/journal/snapshot"
	"github.com/spindle/spindle/internal/pipeline/machine"
	"github.com/spindle/spindle/internal/pipeline/replay"
	"github.com/spindle/spindle/internal/sys/disk"
)

// Reserve returns the bytes to keep free on the disk for snapshots, given the size of the last.
func Reserve(snapshotBytes int64) int64 { return 4<<20 + 2*snapshotBytes }

// snapshots belongs to the Keeper's main goroutine.
type snapshots struct {
	store *snapshot.Store
	// shadow is the second instance of the service. It is made for the first snapshot, and reads
	// the journal only when one is due.
	shadow *replay.Base
	tail   *journal.Tail

	// covering means that the one being taken is to cover damage in the journal.
	covering bool

	urgent    bool   // One is due whatever the policy, until it succeeds.
	writtenAt uint64 // The journal's Usage.Written at the last snapshot.
	retryAt   time.Time
}

// Taken describes a snapshot.
type Taken struct {
	Sequence uint64 `json:"sequence"`
	Bytes    int64  `json:"bytes"`
	Path     string `json:"file"`
}

// due spaces large snapshots further apart, so that they never write more than the journal does.
func (k *Keeper) due() bool {
	s, newest := &k.snapshots, k.retention.newest()
	if (k.SnapshotEvery == 0 && !s.urgent) || time.Now().Before(s.retryAt) {
		return false
	}
	canMakeRoom := !k.KeepWholeJournal && (newest.Sequence < k.reach() || k.retention.allowed < newest.Sequence)
	every := max(k.SnapshotEvery, uint64(newest.Bytes))
	if k.peers().Shipping {
		every *= shippedPatience
	}
	return s.urgent || k.journal.Full() && canMakeRoom || k.journal.Usage().Written-s.writtenAt >= every
}

func (k *Keeper) snapshot(ctx context.Context) (Taken, error) {
	s, written := &k.snapshots, k.journal.Usage().Written
	k.audit()
	rescued, err := k.take(ctx)
	s.covering = false
	if disk.IsFull(err) { // The snapshot before may free enough.
		k.report(ctx, "retention", k.prune(0))
	}
	if k.report(ctx, "snapshot", err); err != nil {
		s.retryAt = time.Now().Add(retryAfter)
		return Taken{}, err
	}
	s.writtenAt, s.urgent = written, false
	spares := spareSnapshots
	if rescued || k.journal.Full() {
		spares = 0
	}
	k.report(ctx, "retention", k.prune(spares))
	return k.retention.newest(), nil
}

// reach returns the last input that a snapshot can have.
func (k *Keeper) reach() uint64 {
	if p := k.Poison(); p != nil {
		return p.Input.Sequence - 1
	}
	return k.journal.Committed()
}

// take does nothing if the newest snapshot has all that it can.
func (k *Keeper) take(ctx context.Context) (rescued bool, err error) {
	last := k.reach()
	if last <= k.retention.newest().Sequence {
		return false, nil
	}
	if err = machine.Contain(func() error { return k.catchUp(ctx, last) }); err == nil {
		return false, k.save(k.snapshots.shadow.Instance)
	}
	if k.snapshots.dropShadow(); ctx.Err() != nil {
		return false, err
	}
	return true, k.rescue(ctx, err)
}

func (k *Keeper) catchUp(ctx context.Context, to uint64) (err error) {
	s := &k.snapshots
	if s.shadow == nil {
		if s.shadow, err = replay.Find(s.store, k.NewService, k.journal.First(), k.retention.newest().Sequence, replay.Newest); err != nil {
			return err
		}
		s.tail = k.journal.Tail(max(s.shadow.Sequence(), k.journal.First()))
	}
	return s.tail.Read(to, func(r *journal.Record) error {
		if follows, err := s.shadow.Follows(r); !follows {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		return s.shadow.Apply(r)
	})
}

func (s *snapshots) dropShadow() {
	if s.tail != nil {
		s.tail.Close()
	}
	s.shadow, s.tail = nil, nil
}

// rescue saves the logic stage's own instance, and so stalls it. When the disk has damaged what
// the shadow needs, that instance is the only whole copy of the state.
func (k *Keeper) rescue(ctx context.Context, cause error) error {
	k.Log.Warn("the second instance cannot follow the journal, so the logic stage stops for this snapshot", "cause", cause)
	k.snapshots.covering = true
	var err error
	borrowErr := k.Borrow(ctx, func(m *machine.Machine) { err = k.save(replay.Around(m)) })
	if err = errors.Join(borrowErr, err); err != nil {
		return errors.Join(err, cause)
	}
	return nil
}

// save keeps a snapshot only if a new instance can load it from the disk and is then the same.
func (k *Keeper) save(i *replay.Instance) error {
	s, header := &k.snapshots, i.Header()
	size, err := s.store.Write(header, func(w io.Writer) error { return machine.Contain(func() error { return i.Save(w) }) }, k.verify)
	if err != nil {
		return err
	}
	if s.covering { // Before status shows it, or a backup begun at that sight would start behind the damage.
		k.Source.SoundFrom.Store(header.Sequence)
	}
	k.trust(Taken{header.Sequence, size, s.store.Path(header.Sequence)})
	return nil
}

func (k *Keeper) verify(state io.Reader) error {
	return machine.Contain(func() error { return k.restoreAndCompare(state) })
}

// restore reads the state to its end.
func (k *Keeper) restore(state io.Reader) (*replay.Instance, error) {
	restored, err := replay.New(k.NewService())
	if err == nil {
		err = restored.Load(state)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, state)
	}
	return restored, err
}

func (k *Keeper) restoreAndCompare(state io.Reader) error {
	read, again := sha256.New(), sha256.New()
	restored, err := k.restore(io.TeeReader(state, read))
	if err != nil {
		return err
	}
	if err := restored.Save(again); err != nil {
		return err
	}
	if !bytes.Equal(read.Sum(nil), again.Sum(nil)) {
		return errors.New("the service's Restore does not bring back what its Snapshot wrote: mend one of them")
	}
	return nil
}
