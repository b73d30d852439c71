package journal

import (
	"bytes"
	"errors"
	"fmt"
	"unsafe"

	"github.com/spindle/spindle/internal/disk"
)

// scanner reads a journal from its start, and changes nothing. It follows the chain of batches
// as far as it goes in a segment, then surveys what lies beyond for the next batch header:
//
//	one that starts a later segment and continues the chain   follow it; nothing is lost
//	any other                                                 damage: a batch is written only
//	                                                          after those before it are durable
//	none                                                      the end; bytes that are not zero
//	                                                          are the debris of a torn write
type scanner struct {
	window
	id      identity
	indexes []uint64 // The segments that existed at the start.
	visit   func(*Record) error

	at     position // Where the chain ends so far.
	next   link
	debris []debris // Beyond at.
}

// debris is what is not zero in the rest of one segment.
type debris struct {
	position       // Where the rest begins.
	end      int64 // Of the last block that is not zero.
}

var zeroBlock [maxBlockSize]byte

// newScanner returns a scanner, which must be released.
func newScanner(s *store, id identity, indexes []uint64, mode disk.Mode, visit func(*Record) error) *scanner {
	return &scanner{
		window: window{store: s, mode: mode, buffer: disk.Map(windowSize)},
		id:     id, indexes: indexes, visit: visit,
		next: link{sequence: 1},
	}
}

func (s *scanner) release() {
	s.close()
	disk.Unmap(s.buffer)
}

// newest returns the highest index that a segment has, or should have.
func (s *scanner) newest() uint64 { return max(s.id.lastSegment, s.indexes[len(s.indexes)-1]) }

// run visits records up to the end of the log. After a *fault it may be called again.
func (s *scanner) run() error {
	if s.at.segment == 0 {
		if err := s.begin(); err != nil {
			return err
		}
	}
	for {
		if err := s.follow(); err != nil {
			return err
		}
		if more, err := s.survey(); !more || err != nil {
			return err
		}
	}
}

func (s *scanner) begin() error {
	if err := s.open(s.id.node, s.id.firstSegment); err != nil {
		return err
	}
	if s.start.sequence == 0 {
		return &fault{position{s.index, 0}, errors.New("the first segment does not say where the log starts")}
	}
	s.at, s.next = position{s.index, s.blockSize}, s.start
	return nil
}

// follow visits batches from s.at until one is absent or bad.
func (s *scanner) follow() error {
	if err := s.open(s.id.node, s.at.segment); err != nil {
		return err
	}
	for {
		p, err := s.read(s.at.offset, batchHeaderSize)
		h, ok := decodeBatchHeader(p, s.salt)
		if !ok {
			return err
		}
		if h.link != s.next {
			return &fault{s.at, fmt.Errorf("the batch from sequence %d is not chained to the one before it", h.sequence)}
		}
		records, err := s.read(s.at.offset+batchHeaderSize, int64(h.size))
		if err != nil || len(records) != int(h.size) || saltedChecksum(s.salt, records) != h.body {
			return err
		}
		if !wellFormed(records, &h) {
			return &fault{s.at, errors.New("the batch has a good checksum but malformed records")}
		}
		if err := s.visitAll(records); err != nil {
			return err
		}
		s.at.offset += roundUp(batchHeaderSize+int64(h.size), s.blockSize)
		s.next = h.following()
	}
}

// wellFormed reports whether p holds exactly the records that h promises.
func wellFormed(p []byte, h *batchHeader) bool {
	sequence := h.sequence
	for len(p) >= RecordHeaderSize {
		r := (*Record)(unsafe.Pointer(&p[0]))
		padded := roundUp(int64(r.Size), 8)
		if r.Size < RecordHeaderSize || r.Size > MaxRecordSize || padded > int64(len(p)) || r.Sequence != sequence {
			return false
		}
		p, sequence = p[padded:], sequence+1
	}
	return len(p) == 0 && sequence == h.following().sequence
}

func (s *scanner) visitAll(p []byte) error {
	for len(p) > 0 {
		r := (*Record)(unsafe.Pointer(&p[0]))
		p = p[roundUp(int64(r.Size), 8):]
		if err := s.visit(r); err != nil {
			return err
		}
	}
	return nil
}

// survey looks beyond s.at, and reports whether it has moved s.at to where the chain goes on.
func (s *scanner) survey() (more bool, err error) {
	s.debris = s.debris[:0]
	var atEnd error // A fault only if the chain does not go on.
	for index := s.at.segment; index <= s.newest(); index++ {
		if err := s.enter(index); err != nil {
			return false, err
		}
		rest := position{index, s.blockSize}
		if index == s.at.segment {
			rest = s.at
		}
		found, err := s.sweep(rest)
		switch {
		case err != nil:
			return false, err
		case found.header && found.offset == s.blockSize && found.link == s.next:
			s.at = position{index, s.blockSize}
			return true, nil
		case found.header:
			return false, &fault{s.blame(rest, found), errors.New("a batch is damaged or missing, and valid batches follow it")}
		case atEnd != nil:
		case found.dirty > maxBatchSize:
			atEnd = &fault{rest, fmt.Errorf("%d bytes are damaged, more than a torn write can explain", found.dirty)}
		case s.fileSize < s.size && index > s.id.cutSegment:
			atEnd = &fault{position{index, s.fileSize}, fmt.Errorf("the segment ends early; it had %d bytes", s.size)}
		}
		if found.dirty > 0 {
			s.debris = append(s.debris, debris{rest, found.offset})
		}
	}
	if atEnd == nil && len(s.debris) == 0 && s.at.segment <= s.id.cutSegment && s.next.sequence <= s.id.cutAfter {
		atEnd = &fault{s.at, fmt.Errorf("the log ends early; it had reached sequence %d", s.id.cutAfter)}
	}
	return false, atEnd
}

// blame says where a gap before a header begins, given the rest of the segment that has the header.
func (s *scanner) blame(rest position, found finding) position {
	switch {
	case len(s.debris) > 0:
		return s.debris[0].position
	case found.offset > rest.offset:
		return rest
	}
	return s.at
}

// enter opens a segment that must continue those before it.
func (s *scanner) enter(index uint64) error {
	if err := s.open(s.id.node, index); err != nil {
		return err
	}
	if index != s.id.firstSegment && s.start.sequence != 0 {
		return failed("read", s.path(), fmt.Errorf("it supersedes the log from sequence %d, which this program cannot follow; %w",
			s.start.sequence, errNewerFormat))
	}
	return nil
}

// finding is the result of a sweep.
type finding struct {
	header bool
	link         // The header's.
	offset int64 // The header's, or else the end of the last block that is not zero.
	dirty  int64 // Bytes in blocks that are not zero.
}

// sweep looks through the open segment for a batch header, other than the one at s.at.
func (s *scanner) sweep(from position) (found finding, err error) {
	for at := from; at.offset < s.fileSize; at.offset += s.blockSize {
		block, err := s.read(at.offset, s.blockSize)
		if err != nil {
			return found, err
		}
		if h, ok := decodeBatchHeader(block, s.salt); ok && at != s.at {
			return finding{header: true, link: h.link, offset: at.offset}, nil
		}
		if !bytes.Equal(block, zeroBlock[:len(block)]) {
			found.offset = at.offset + int64(len(block))
			found.dirty += int64(len(block))
		}
	}
	return found, nil
}

// explain turns a *fault into an error for the operator, and returns other errors as they are.
func (s *scanner) explain(err error) error {
	var f *fault
	if !errors.As(err, &f) {
		return err
	}
	lost := fmt.Sprintf("any sequences from %d on", s.next.sequence)
	if resumes, ok := s.resumption(f.position); ok && resumes > s.next.sequence {
		lost = fmt.Sprintf("sequences %d to %d", s.next.sequence, resumes-1)
	}
	return fmt.Errorf("journal: %s, offset %d: %w, so %s cannot be read; restore the file from a copy of this data directory",
		s.store.segmentPath(f.segment), f.offset, f.cause, lost)
}

// resumption returns the first sequence of the first batch header that can be read from a place on.
func (s *scanner) resumption(from position) (sequence uint64, ok bool) {
	for _, index := range s.indexes {
		if index < from.segment || s.open(s.id.node, index) != nil {
			continue
		}
		rest := position{index, s.blockSize}
		if index == from.segment {
			rest.offset = max(rest.offset, roundUp(from.offset, s.blockSize))
		}
		if found, err := s.sweep(rest); err == nil && found.header {
			return found.sequence, true
		}
	}
	return 0, false
}
