// Package journal keeps a node's inputs on disk, as a log of checksummed batches in segments.
//
//	Append ─ Batch ─ Commit ─ one durable write ─ segment ─ Open (recovery) or Read
//	                                                 └ filled with zeros beforehand, in the background
package journal

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/spindle/spindle/internal/disk"
)

// ErrFull means that the disk has no room for another segment. Nothing was written and nothing is
// lost; the same batch may be committed again.
var ErrFull = errors.New("the disk is full")

var errClosed = errors.New("journal: the log is closed")

// Log is a journal open for writing. Commit and Close belong to one goroutine at a time; any
// goroutine may call the other methods.
type Log struct {
	store     *store
	random    func() uint64
	lock      disk.Handle
	identity  *identityFile
	preparer  *preparer // Always has one request outstanding, for the segment after the present one.
	batchSize int
	shortfall string
	notices   []string

	segment  segment  // Has size 0 until one is open.
	resumeAt position // Where recovery found the end of the log.
	next     link
	last     atomic.Uint64 // Publishes that the log is durable up to this sequence.
	poison   error
}

// Last returns the sequence of the last durable record, or 0 in a new journal.
func (l *Log) Last() uint64 { return l.last.Load() }

// DirectIO reports whether writes use O_DIRECT. If not, they use O_DSYNC alone, and shortfall
// says what is missing and how to get it.
func (l *Log) DirectIO() (ok bool, shortfall string) { return l.shortfall == "", l.shortfall }

// Notices returns what recovery cut, as sentences for the operator.
func (l *Log) Notices() []string { return slices.Clone(l.notices) }

// Commit makes a batch durable with one write, and records beside it the epoch and the commit
// point known now. It leaves the records in the batch, and does nothing with an empty one. It
// panics if the batch does not start at Last()+1.
//
// After ErrFull the batch may be committed again; each attempt asks the disk anew, so pause between
// them. After any other error the batch may or may not be on disk, every later Commit fails, and
// only Open can tell what the log holds.
func (l *Log) Commit(b *Batch, epoch, committed uint64) error {
	if l.poison != nil || b.count == 0 {
		return l.poison
	}
	if b.first() != l.next.sequence || b.used > l.batchSize {
		panic(fmt.Sprintf("journal: a batch of %d bytes from sequence %d cannot follow sequence %d", b.used, b.first(), l.Last()))
	}
	for !l.fits(b) {
		if err := l.roll(); err != nil {
			return err
		}
	}
	h := batchHeader{link: l.next, salt: l.segment.salt, epoch: epoch, committed: committed}
	blocks := b.seal(&h, l.segment.blockSize)
	err := l.store.disk.WriteAt(l.segment.handle, blocks, l.segment.offset)
	runtime.KeepAlive(b) // It owns the memory of blocks.
	if err != nil {
		action := fmt.Sprintf("write sequences %d to %d at offset %d of", b.first(), b.last, l.segment.offset)
		l.poison = failed(action, l.store.segmentPath(l.segment.index), err)
		return l.poison
	}
	l.segment.offset += int64(len(blocks))
	l.advance(h.following())
	return nil
}

func (l *Log) advance(next link) {
	l.next = next
	l.last.Store(next.sequence - 1)
}

// fits is false also for a segment that was made on a disk with smaller blocks than this one.
func (l *Log) fits(b *Batch) bool {
	s := &l.segment
	return s.blockSize >= l.preparer.template.blockSize && s.offset+int64(b.used) <= s.size
}

// roll moves on to the prepared segment. It waits only if the preparer has fallen behind.
func (l *Log) roll() error {
	spare := <-l.preparer.ready
	if disk.IsFull(spare.err) { // That may be long ago.
		l.preparer.request(l.segment.index + 1)
		spare = <-l.preparer.ready
	}
	if spare.err != nil {
		l.preparer.ready <- spare
		if disk.IsFull(spare.err) {
			return fmt.Errorf("%w: %w", ErrFull, spare.err)
		}
		l.poison = spare.err
		return l.poison
	}
	_ = l.closeSegment() // Every write to it was durable when it returned.
	l.segment = spare.segment
	if l.segment.index == l.resumeAt.segment {
		l.segment.offset = l.resumeAt.offset
	}
	l.preparer.request(l.segment.index + 1)
	return nil
}

func (l *Log) closeSegment() error {
	if l.segment.size == 0 {
		return nil
	}
	return l.store.disk.Close(l.segment.handle)
}

// Close releases the data directory. Committed batches are durable without it. A second call does
// nothing.
func (l *Log) Close() error {
	if errors.Is(l.poison, errClosed) {
		return nil
	}
	l.preparer.stop()
	if id := l.identity.identity; l.poison == nil && id.cutReported != id.cutSegment {
		id.cutReported = id.cutSegment
		_ = l.identity.save(id) // At worst the next start repeats the notice.
	}
	return l.release()
}

// release closes the files, once the preparer has stopped.
func (l *Log) release() error {
	l.poison = errClosed
	return failed("close", l.store.dir, errors.Join(l.closeSegment(), l.store.disk.Close(l.lock)))
}
