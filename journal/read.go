package journal

import (
	"errors"
	"fmt"

	"github.com/spindle/spindle/internal/disk"
)

// Read passes every record in a data directory to visit, in order, and stops at visit's first
// error. A record is 8-byte aligned and valid only during the call.
//
// Read takes no lock and changes nothing, so the node may be running or may have been killed. It
// sees at least every record committed before the call. A bad last batch is the end of the log,
// since it may be half written; any other damage is an error, as for Open.
func Read(dir string, visit func(*Record) error) error { return read(disk.OS{}, dir, visit) }

func read(d disk.Disk, dir string, visit func(*Record) error) error {
	s, err := newStore(d, dir)
	if err != nil {
		return err
	}
	id, indexes, err := s.inventory()
	if err != nil {
		return err
	}
	if id.node == 0 {
		return fmt.Errorf("journal: %s holds no journal; name a node's data directory, the one with the file \"identity\"", s.dir)
	}
	if len(indexes) == 0 {
		return nil // The node has not yet finished its first start.
	}
	// Reading past the page cache spares the writer from having to invalidate it.
	traits, err := s.probe(s.segmentPath(indexes[0]))
	if err != nil {
		return err
	}
	scan := newScanner(s, id, indexes, directMode(traits), visit)
	defer scan.release()
	return scan.explain(scan.runLive())
}

// runLive runs beside a writer, which can fill a gap and go past it between two reads. What it
// wrote before the batch that was seen is complete by now, so only a fault that stays is real.
func (s *scanner) runLive() error {
	for suspect := (position{offset: -1}); ; suspect = s.at {
		err := s.run()
		if f := (*fault)(nil); !errors.As(err, &f) || s.at == suspect {
			return err
		}
		s.close()
		id, err := s.store.loadIdentity()
		if err != nil {
			return err
		}
		s.id.cutSegment, s.id.cutAfter = id.cutSegment, id.cutAfter // A restart may have cut the log.
	}
}
