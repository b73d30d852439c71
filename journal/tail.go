package journal

import "errors"

var errTailClosed = errors.New("journal: the tail is closed")

// Tail follows a Log from within the process that writes it. It belongs to one goroutine at a
// time, and never holds up Commit or Trim.
type Tail struct {
	log  *Log
	scan *scanner // Nil once closed.
}

// Tail returns a Tail that starts at a sequence, or at the log's start if from is 0. It must be closed.
func (l *Log) Tail(from uint64) *Tail {
	t := &Tail{log: l, scan: l.newScanner()}
	t.scan.from = from
	return t
}

func (l *Log) newScanner() *scanner {
	return newScanner(l.store, l.access, inventory{storedIdentity: storedIdentity{identity: l.identity.get()}})
}

// Read passes the committed records to visit, from where it last stopped up to upTo or Committed,
// whichever is less. It does not wait for more. A record is 8-byte aligned and valid only during
// the call. An error from visit is returned as it is, and the next Read starts with that record.
// Other errors are ErrTrimmed, a *Damage, or a failure of the disk.
func (t *Tail) Read(upTo uint64, visit func(*Record) error) error {
	s := t.scan
	if s == nil {
		return errTailClosed
	}
	last := t.log.Last()
	s.head = unpack(t.log.head.Load()) // At or beyond the end of last's batch.
	s.newest, s.upTo, s.visit = s.head.segment, min(upTo, last, t.log.committed.Load()), visit
	for {
		id := t.log.identity.get()
		id.reached = last
		if err := s.adopt(id); err != nil || max(s.from, id.firstSequence) > s.upTo {
			return err
		}
		err := s.run()
		if asFault(err) == nil {
			return err
		}
		// Unless a Trim has come between, which may have dropped the segment.
		if t.log.identity.get().firstSegment == id.firstSegment {
			return s.explain(err)
		}
	}
}

// Close frees the Tail's file and buffer. A second call does nothing.
func (t *Tail) Close() {
	if t.scan != nil {
		t.scan.release()
		t.scan = nil
	}
}
