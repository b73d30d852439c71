package archive

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"github.com/spindle/spindle/internal/journal"
	"github.com/spindle/spindle/internal/journal/skips"
	"github.com/spindle/spindle/internal/journal/snapshot"
)

const (
	pollInterval      = 100 * time.Millisecond // An archive that has caught up commits no more often.
	heartbeatInterval = time.Second            // Also between looks for new snapshots, which allocate.
	recordsPerMark    = 1 << 16
)

// Source is a running node. Its Log must stay open while anything reads from it.
type Source struct {
	Dir string
	Log *journal.Log
	// Lineage returns the node's, or 0 while it has none.
	Lineage func() uint64
	// Replicated says that the node loses nothing within a lineage, so one that lacks a record will get it.
	Replicated bool
	// SoundFrom, unless nil or 0, is a snapshot after known damage. A new archive starts no earlier.
	SoundFrom *atomic.Uint64

	stopped *stoppedLog // In place of Log.
}

// request says what an archive has. Sequences are 0 where there is none.
type request struct {
	Last, Snapshot uint64
	Follow         bool
}

// offer is a node's answer to a request, from which the archive decides whether it can go on.
type offer struct {
	Lineage   uint64
	Start     uint64 // Where a new archive starts. For any other, the node's first sequence.
	Committed uint64
	Overlap   digest // Of the node's record at request.Last, if it has that.
}

// digest is the SHA-256 of a record.
type digest [sha256.Size]byte

// sink takes a node's history: begin once, and then the rest in any order. Records are consecutive.
// A snapshot comes after its record, except the one that a new archive starts from.
type sink interface {
	begin(offer) error
	// skip gives all the inputs that the node skips. It comes before any record or snapshot.
	skip(skips.List) error
	record(*journal.Record) error
	snapshot(sequence uint64, file io.Reader) error
	// mark ends a run of records, which may be empty, and gives the node's commit point.
	mark(committed uint64) error
}

// Ship keeps the archive in dir up to date with a node until ctx ends, and then returns nil. It
// makes the archive if dir is absent or empty.
//
// It calls shipped, on the caller's goroutine, with the last sequence that is durable there: once
// the archive is known to be of this history (0 for a new one), and whenever that grows. After an
// error it may be called again.
func Ship(ctx context.Context, src Source, dir string, shipped func(sequence uint64)) error {
	w, err := openWriter(dir)
	if err != nil {
		return err
	}
	var next uint64 // The lowest sequence that is news.
	w.marked = func() error {
		if w.at.Last >= next {
			shipped(w.at.Last)
			next = w.at.Last + 1
		}
		return nil
	}
	r, err := w.request(true)
	if err == nil {
		err = send(ctx, src, r, w)
	}
	if errors.Is(err, ctx.Err()) {
		err = nil
	}
	return errors.Join(err, w.close())
}

// sender passes a node's history to a sink.
type sender struct {
	Source
	to        sink
	snapshots *snapshot.Store
	tail      tail
	base      *os.File                    // The snapshot that a new archive starts from, until it is sent.
	visit     func(*journal.Record) error // The sink's method, bound once because that allocates.
	sent      uint64                      // The last record that the sink has.
	tried     uint64                      // The newest snapshot that it has, or that was of no use.
}

// send answers a request: up to the present commit point or, if it follows, until ctx ends.
func send(ctx context.Context, src Source, r request, to sink) error {
	s := &sender{Source: src, to: to, visit: to.record, snapshots: snapshot.In(src.Dir), sent: r.Last, tried: r.Snapshot}
	defer s.closeBase()
	o, err := s.offer()
	if err != nil {
		return err
	}
	skipped, err := s.snapshots.Skips() // A node ends its streams when it comes to skip another.
	if err != nil {
		return err
	}
	if err := inTurn(func() error { return to.begin(o) }, func() error { return to.skip(skipped) }); err != nil {
		return err
	}
	if r.Last == 0 {
		if err := s.sendBase(o.Start); err != nil {
			return err
		}
	}
	s.tail = s.history().tail(s.sent + 1)
	defer s.tail.Close()
	if err := s.sendRecords(ctx, o.Committed); err != nil {
		return err
	}
	if err := s.sendSnapshots(); err != nil || !r.Follow {
		return err
	}
	return s.follow(ctx)
}

func (s *sender) offer() (o offer, err error) {
	o = offer{Lineage: s.Lineage(), Start: s.history().First()}
	if o.Lineage == 0 || s.Replicated && s.history().Committed() < s.sent {
		return o, errors.New("the node has not caught up with its cluster: wait for that, or use another node")
	}
	if s.SoundFrom != nil && s.sent == 0 {
		o.Start = max(o.Start, s.SoundFrom.Load())
	}
	if s.sent == 0 && o.Start > 1 {
		if o.Start, err = s.openBase(o.Start); err != nil {
			return o, err
		}
	}
	o.Committed = s.history().Committed()
	if o.Start <= s.sent && s.sent <= o.Committed {
		err = s.peek(s.sent, func(r *journal.Record) { o.Overlap = sha256.Sum256(r.Bytes()) })
	}
	return o, err
}

func (s *sender) peek(sequence uint64, look func(*journal.Record)) error {
	tail := s.history().tail(sequence)
	defer tail.Close()
	return tail.Read(sequence, func(r *journal.Record) error {
		look(r)
		return nil
	})
}

// openBase chooses the oldest good snapshot from a sequence on.
func (s *sender) openBase(from uint64) (uint64, error) {
	sequences, err := s.snapshots.List()
	if err != nil {
		return 0, err
	}
	for _, sequence := range sequences {
		if sequence < from {
			continue
		}
		if s.base = s.openIfGood(sequence); s.base != nil {
			return sequence, nil
		}
	}
	return 0, fmt.Errorf("the node's journal starts at sequence %d, and it has no good snapshot from there on: take one with \"snapshot\"", from)
}

// isGood reports whether a snapshot is whole, and of a record that the journal has.
func (s *sender) isGood(sequence uint64) (good bool) {
	if sequence < s.history().First() || sequence > s.history().Committed() {
		return false
	}
	h, _, err := s.snapshots.Check(sequence)
	return err == nil && s.peek(sequence, func(r *journal.Record) { good = r.TimeNs == h.TimeNs }) == nil && good
}

// sendBase gives a new archive the snapshot that it starts from, if it needs one.
func (s *sender) sendBase(start uint64) error {
	if s.sent = start - 1; start == 1 {
		return nil
	}
	s.tried = start
	defer s.closeBase() // A stream that follows must not hold on to its space.
	return s.to.snapshot(start, s.base)
}

func (s *sender) closeBase() {
	if s.base != nil {
		_ = s.base.Close() // It was only read.
		s.base = nil
	}
}

func (s *sender) sendRecords(ctx context.Context, upTo uint64) error {
	for s.sent < upTo {
		end := min(upTo, s.sent+recordsPerMark)
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.tail.Read(end, s.visit); err != nil {
			return err
		}
		s.sent = end
		if err := s.to.mark(s.history().Committed()); err != nil {
			return err
		}
	}
	return nil
}

// sendSnapshots sends those that the records have reached, and a mark. It passes over one that is
// damaged or has just been removed, since the records do without it.
func (s *sender) sendSnapshots() error {
	sequences, err := s.snapshots.List()
	if err != nil {
		return err
	}
	for _, sequence := range sequences {
		if sequence <= s.tried || sequence > s.sent {
			continue
		}
		s.tried = sequence
		if err := s.sendIfGood(sequence); err != nil {
			return err
		}
	}
	return s.to.mark(s.history().Committed())
}

// openIfGood returns nil for a snapshot that is damaged or gone. It opens the file first, so that the
// node cannot take away one that has been found good.
func (s *sender) openIfGood(sequence uint64) *os.File {
	file, err := os.Open(s.snapshots.Path(sequence))
	if err != nil {
		return nil
	}
	if !s.isGood(sequence) {
		_ = file.Close() // It was only opened.
		return nil
	}
	return file
}

func (s *sender) sendIfGood(sequence uint64) error {
	file := s.openIfGood(sequence)
	if file == nil {
		return nil
	}
	defer file.Close()
	return s.to.snapshot(sequence, file)
}

func (s *sender) follow(ctx context.Context) (err error) {
	poll, heartbeat := time.NewTicker(pollInterval), time.NewTicker(heartbeatInterval)
	defer poll.Stop()
	defer heartbeat.Stop()
	for err == nil {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-poll.C:
			err = s.sendRecords(ctx, s.history().Committed())
		case <-heartbeat.C:
			err = s.sendSnapshots()
		}
	}
	return err
}
