package journal

import (
	"bytes"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"strconv"

	"github.com/spindle/spindle/internal/disk"
)

// identity is what a node remembers outside its segments. The file is text, one "name value" a
// line, ends with a checksum and is replaced atomically.
type identity struct {
	node uint64 // Random, never zero.

	// Every segment from firstSegment to lastSegment exists. A segment is counted here before it
	// gets a batch, so that even the loss of the newest one shows.
	firstSegment, lastSegment uint64

	// Recovery last cut the log after sequence cutAfter, and segments up to cutSegment take no more
	// batches. cutReported catches up with cutSegment once a run that reported the cut has closed.
	cutSegment, cutAfter, cutReported uint64
}

const (
	identityMagic   = "spindle-identity "
	maxIdentitySize = 4096
)

// identityLines describes the lines of the file, in the order of identity.values.
var identityLines = [...]struct {
	name        string
	base, width int
}{
	{"id", 16, 16},
	{"first_segment", 10, 0},
	{"last_segment", 10, 0},
	{"cut_segment", 10, 0},
	{"cut_after", 10, 0},
	{"cut_reported", 10, 0},
}

func (id *identity) values() [len(identityLines)]*uint64 {
	return [...]*uint64{&id.node, &id.firstSegment, &id.lastSegment, &id.cutSegment, &id.cutAfter, &id.cutReported}
}

// encode overwrites scratch with the file's text, and returns it.
func (id *identity) encode(scratch []byte) []byte {
	p := appendDigits(append(scratch[:0], identityMagic...), formatVersion, 10, 0)
	for i, value := range id.values() {
		line := identityLines[i]
		p = append(append(append(p, '\n'), line.name...), ' ')
		p = appendDigits(p, *value, line.base, line.width)
	}
	checksum := crc32.Checksum(p, castagnoli)
	return append(appendDigits(append(p, "\ncrc32c "...), uint64(checksum), 16, 8), '\n')
}

var errIdentity = errors.New("it is damaged; restore it from a copy of this data directory")

// decodeIdentity accepts exactly what encode writes.
func decodeIdentity(text []byte) (identity, error) {
	lines := bytes.Split(text, []byte{'\n'})
	version, _ := bytes.CutPrefix(lines[0], []byte(identityMagic))
	if format, err := strconv.ParseUint(string(version), 10, 64); err == nil && format > formatVersion {
		return identity{}, newerFormat(format)
	}
	if len(lines) <= len(identityLines) {
		return identity{}, errIdentity
	}
	var id identity
	for i, value := range id.values() {
		_, digits, _ := bytes.Cut(lines[1+i], []byte{' '})
		*value, _ = strconv.ParseUint(string(digits), identityLines[i].base, 64) // The comparison below checks.
	}
	if !bytes.Equal(text, id.encode(nil)) {
		return identity{}, errIdentity
	}
	return id, nil
}

// loadIdentity returns the zero identity if the file does not exist.
func (s *store) loadIdentity() (identity, error) {
	h, err := s.disk.Open(s.identityPath, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return identity{}, nil
	}
	if err != nil {
		return identity{}, failed("open", s.identityPath, err)
	}
	defer s.disk.Close(h)
	text := make([]byte, maxIdentitySize)
	n, err := s.disk.ReadAt(h, text, 0)
	if err != nil {
		return identity{}, failed("read", s.identityPath, err)
	}
	id, err := decodeIdentity(text[:n])
	return id, failed("read", s.identityPath, err)
}

// inventory returns the identity and the segments that exist, and refuses either without the other.
func (s *store) inventory() (identity, []uint64, error) {
	id, err := s.loadIdentity()
	if err != nil {
		return id, nil, err
	}
	indexes, err := s.listSegments()
	if err == nil && id.node == 0 && len(indexes) > 0 {
		id, err = s.loadIdentity() // A live node may have made both in the meantime.
	}
	switch {
	case err != nil:
	case id.node == 0 && len(indexes) > 0:
		err = fmt.Errorf("journal: %s has segments, but %s is missing; restore it from a copy of this data directory",
			s.segmentDir, s.identityPath)
	case id.lastSegment > 0 && len(indexes) == 0:
		err = fmt.Errorf("journal: %s is missing or empty, but %s says that node %016x had segments %d to %d; "+
			"restore them, or start a new node in an empty data directory",
			s.segmentDir, s.identityPath, id.node, id.firstSegment, id.lastSegment)
	}
	return id, indexes, err
}

// identityFile is the identity as it is on disk. It belongs to Open, then to the preparer until
// that stops, then to Close.
type identityFile struct {
	identity
	store   *store
	scratch [maxIdentitySize]byte
}

// save replaces the file, and adopts id once that is durable.
func (f *identityFile) save(id identity) error {
	s, text := f.store, id.encode(f.scratch[:])
	err := s.publish(s.identityDraft, s.identityPath, 0, func(h disk.Handle) error { return s.disk.WriteAt(h, text, 0) })
	if err == nil {
		f.identity = id
	}
	return err
}

// countSegment records that a segment exists.
func (f *identityFile) countSegment(index uint64) error {
	if index <= f.lastSegment {
		return nil
	}
	id := f.identity
	id.lastSegment = index
	return f.save(id)
}

// newRandom returns a source of node ids and salts, for one goroutine at a time.
func newRandom() func() uint64 {
	var seed [32]byte
	_, _ = cryptorand.Read(seed[:]) // It never fails.
	source := rand.NewChaCha8(seed)
	return func() uint64 { return max(source.Uint64(), 1) }
}
