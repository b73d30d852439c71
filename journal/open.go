package journal

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/spindle/spindle/internal/disk"
)

// Options configures a Log. The zero value suits most nodes.
type Options struct {
	// SegmentSize is the size of new segments in bytes, rounded up to 64 KiB; 0 means 32 MiB.
	// It may differ from one start to the next.
	SegmentSize int64
	// RequireDirect makes Open fail where it cannot get direct I/O.
	RequireDirect bool
}

const (
	defaultSegmentSize = 32 << 20
	minSegmentSize     = 2 * maxBlockSize
	lockPatience       = 2 * time.Second
)

// Open opens the journal in a node's data directory, and creates both if need be. It holds a lock
// on the directory until Close.
//
// It passes every record to replay, in order and only once it is flushed, and stops at replay's
// first error. A record is 8-byte aligned and valid only during the call; replay may be nil.
// A bad last batch is cut and reported by Notices. Any other damage is an error that names the
// file, the offset and the sequences; the records before it have then been replayed.
func Open(dir string, o Options, replay func(*Record) error) (*Log, error) {
	return open(environment{disk: disk.OS{LockPatience: lockPatience}, random: newRandom()}, dir, o, replay)
}

// environment is what a simulation replaces.
type environment struct {
	disk   disk.Disk
	random func() uint64 // For the node id and salts; never zero.
	// inline prepares segments on the calling goroutine, so that a seed fixes the order of I/O.
	inline bool
}

func open(env environment, dir string, o Options, replay func(*Record) error) (*Log, error) {
	o.SegmentSize = cmp.Or(o.SegmentSize, defaultSegmentSize)
	if o.SegmentSize < minSegmentSize || o.SegmentSize > maxSegmentSize {
		return nil, fmt.Errorf("journal: the segment size is %d bytes; choose one from 128 KiB to 1 TiB", o.SegmentSize)
	}
	if replay == nil {
		replay = func(*Record) error { return nil }
	}
	s, err := newStore(env.disk, dir)
	if err != nil {
		return nil, err
	}
	l := &Log{store: s, random: env.random, identity: &identityFile{store: s}, next: link{sequence: 1}}
	if l.lock, err = s.lock(); err != nil {
		return nil, err
	}
	end, err := l.recover(o, replay)
	if err != nil {
		return nil, errors.Join(err, s.disk.Close(l.lock))
	}
	l.preparer.start(env.inline)
	if err := l.resume(end); err != nil {
		l.preparer.stop()
		return nil, errors.Join(err, l.release())
	}
	return l, nil
}

func (s *store) lock() (disk.Handle, error) {
	if err := s.makeDirs(s.dir); err != nil {
		return 0, err
	}
	h, err := s.disk.Lock(s.dir)
	if errors.Is(err, disk.ErrLocked) {
		return 0, fmt.Errorf("journal: %s is %w; stop that node, or give this one another data directory", s.dir, err)
	}
	return h, failed("lock", s.dir, err)
}

// recover replays the log and returns where it goes on. An offset of 0 there means that the
// segment takes no more batches.
func (l *Log) recover(o Options, replay func(*Record) error) (end position, err error) {
	indexes, err := l.identify()
	if err != nil {
		return end, err
	}
	if err := l.configure(o, indexes); err != nil || len(indexes) == 0 {
		return end, err
	}
	scan := newScanner(l.store, l.identity.identity, indexes, l.preparer.mode, replay)
	defer scan.release()
	scan.flush = true
	if err := scan.run(); err != nil {
		return end, scan.explain(err)
	}
	l.preparer.newest = scan.newest()
	l.advance(scan.next)
	if n := len(scan.debris); n > 0 {
		return position{segment: max(l.identity.cutSegment, scan.debris[n-1].segment)}, l.cut(scan)
	}
	l.repeatNotice(scan)
	if scan.at.segment <= l.identity.cutSegment {
		return position{segment: l.identity.cutSegment}, nil
	}
	return scan.at, nil
}

// identify loads the identity or makes one, flushes the directories, and lists the segments.
func (l *Log) identify() (indexes []uint64, err error) {
	s := l.store
	if l.identity.identity, indexes, err = s.inventory(); err != nil {
		return nil, err
	}
	if l.identity.node == 0 {
		if err := s.syncParents(); err != nil {
			return nil, err
		}
		if err := l.identity.save(identity{node: l.random(), firstSegment: 1}); err != nil {
			return nil, err
		}
	}
	if err := s.makeDirs(s.segmentDir); err != nil {
		return nil, err
	}
	// A run that was killed may have left names that are visible but not yet durable.
	if err := s.syncDir(s.segmentDir); err != nil {
		return nil, err
	}
	return indexes, s.syncDir(s.dir)
}

// configure fits the block size and the way of writing to the file system.
func (l *Log) configure(o Options, indexes []uint64) error {
	traits, err := l.store.probeForWriting(indexes)
	if err != nil {
		return err
	}
	if traits.Shortfall != "" && o.RequireDirect {
		return fmt.Errorf("journal: direct I/O is required in %s, but %s", l.store.dir, traits.Shortfall)
	}
	l.shortfall = traits.Shortfall
	template := segmentHeader{
		blockSize: max(minBlockSize, traits.Alignment),
		node:      l.identity.node,
		size:      roundUp(o.SegmentSize, maxBlockSize),
	}
	// A multiple of every block size, so that padding fits whichever segment takes the batch.
	l.batchSize = int(min(maxBatchSize, template.size-maxBlockSize))
	l.preparer = &preparer{store: l.store, identity: l.identity, random: l.random, mode: directMode(traits), template: template}
	return nil
}

// probeForWriting asks about a segment, which needs no free space. Before there is one it makes a
// stand-in of one block, because ext4 can keep a smaller file in its inode, without direct I/O.
func (s *store) probeForWriting(indexes []uint64) (disk.Traits, error) {
	if len(indexes) > 0 {
		return s.probe(s.segmentPath(indexes[0]))
	}
	h, err := s.disk.Open(s.segmentDraft, disk.Write|disk.Create)
	if err == nil {
		err = errors.Join(s.disk.WriteAt(h, zeroBlock[:minBlockSize], 0), s.disk.Close(h))
	}
	if err != nil {
		return disk.Traits{}, failed("write", s.segmentDraft, err)
	}
	return s.probe(s.segmentDraft)
}

func (s *store) probe(path string) (disk.Traits, error) {
	traits, err := s.disk.Probe(path)
	if !validBlockSize(max(minBlockSize, traits.Alignment)) {
		traits = disk.Traits{Shortfall: fmt.Sprintf("O_DIRECT needs blocks of %d bytes, so writes use O_DSYNC alone, "+
			"which is slower; use a disk whose blocks are at most %d bytes", traits.Alignment, maxBlockSize)}
	}
	return traits, failed("examine", path, err)
}

func directMode(traits disk.Traits) disk.Mode {
	if traits.Shortfall != "" {
		return 0
	}
	return disk.Direct
}

// resume opens the segment that takes the next batch. A full disk is left for Commit to report.
func (l *Log) resume(end position) error {
	l.segment.index, l.resumeAt = end.segment, end
	if end.offset != 0 {
		l.segment.index-- // So that rolling arrives at the end's own segment.
	}
	l.preparer.request(l.segment.index + 1)
	if err := l.roll(); !errors.Is(err, ErrFull) {
		return err
	}
	return nil
}
