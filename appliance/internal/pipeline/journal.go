package pipeline

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/spindle/spindle/internal/cpu"
	"github.com/spindle/spindle/journal"
	"github.com/spindle/spindle/ring"
)

// journalStage hands all that is waiting to the writer as one batch, and releases those inputs
// to the logic stage only when the write has ended. That is why no reply precedes durability.
type journalStage struct {
	input     *ring.Records
	poller    *ring.Poller[ring.Record]
	writer    *diskWriter
	writing   bool
	batchEnd  uint64 // The place in the ring after the batch.
	committed cpu.Counter
}

// diskWriter makes the durable write, which blocks, away from the hot CPUs.
type diskWriter struct {
	log           *journal.Log
	epoch         uint64
	batch         *journal.Batch
	waiter, stage ring.Waiter
	fail          func(error)
	failed        bool
	_             cpu.Pad
	busy          atomic.Bool // Publishes the batch to the writer, and when cleared, its durability.
	_             cpu.Pad
}

func newJournalStage(p Parts, input *ring.Records) *journalStage {
	log := p.State.Log
	s := &journalStage{input: input, poller: input.Poller(p.Waiters[Journal]), writer: &diskWriter{
		log: log, epoch: p.State.machine.Epoch().Epoch, batch: log.NewBatch(),
		waiter: p.Waiters[Writer], stage: p.Waiters[Journal], fail: p.Fail,
	}}
	s.committed.Set(log.Last())
	return s
}

func (s *journalStage) Poll(int64) (work int) {
	batch := s.writer.batch
	if s.writing {
		if s.writer.busy.Load() {
			return 0
		}
		s.writing, work = false, batch.Len()
		s.committed.Set(batch.Last())
		s.poller.Release(s.batchEnd)
		batch.Reset()
	}
	from, to := s.poller.Available()
	if from == to {
		return work
	}
	if s.batchEnd = s.fill(batch, from, to); batch.Len() == 0 {
		s.poller.Release(s.batchEnd) // Only notes.
		return max(work, 1)
	}
	s.writing = true
	s.writer.busy.Store(true)
	s.writer.waiter.Wake()
	return work
}

// fill copies inputs until the batch is full, and returns where it stopped.
func (s *journalStage) fill(batch *journal.Batch, at, to uint64) uint64 {
	for at < to {
		r := s.input.At(at)
		if r.Tag != noteTag && !batch.Append(inputIn(r)) {
			break
		}
		at += r.Slots()
	}
	return at
}

func (w *diskWriter) Poll(int64) int {
	if w.failed || !w.busy.Load() {
		return 0
	}
	count := w.batch.Len()
	if err := w.log.Commit(w.batch, w.epoch, w.log.Last()); errors.Is(err, journal.ErrFull) {
		return 0 // Nothing is lost, and the thread wakes by itself to try again.
	} else if err != nil {
		w.failed = true
		w.fail(fmt.Errorf("journal inputs up to %d: %w", w.batch.Last(), err))
		return 0
	}
	w.busy.Store(false)
	w.stage.Wake()
	return count
}
