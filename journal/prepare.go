package journal

import (
	"errors"
	"sync/atomic"
	"unsafe"

	"github.com/spindle/spindle/internal/disk"
)

// fillSize is the size of one write of zeros: small, because a commit may queue behind it.
const fillSize = 256 << 10

// segment is a segment open for durable writes.
type segment struct {
	segmentHeader
	handle disk.Handle
	offset int64 // Where the next batch goes.
}

// prepared is the preparer's answer to one request.
type prepared struct {
	segment
	err error
}

// preparer makes the next segment while the present one fills, without allocating. Each request
// gets one answer on ready, and only one is outstanding at a time.
type preparer struct {
	store    *store
	identity *identityFile
	random   func() uint64
	mode     disk.Mode
	template segmentHeader // The block size, size and node of a new segment.
	newest   uint64        // Segments up to this one exist.
	zeros    []byte
	path     []byte

	requests chan uint64 // Nil where requests are served inline.
	ready    chan prepared
	stopping atomic.Bool // Asks the goroutine to abandon a half-filled segment.
}

var errStopping = errors.New("the journal is closing")

// start readies the preparer, which must then be stopped.
func (p *preparer) start(inline bool) {
	p.zeros, p.ready = disk.Map(fillSize), make(chan prepared, 1)
	if inline {
		return
	}
	p.requests = make(chan uint64, 1)
	go func() {
		for index := range p.requests {
			p.serve(index)
		}
	}()
}

func (p *preparer) request(index uint64) {
	if p.requests == nil {
		p.serve(index)
		return
	}
	p.requests <- index
}

func (p *preparer) serve(index uint64) {
	s, err := p.prepare(index)
	p.ready <- prepared{s, err}
}

// stop waits for the answer to the outstanding request, and discards it.
func (p *preparer) stop() {
	p.stopping.Store(true)
	if spare := <-p.ready; spare.err == nil {
		_ = p.store.disk.Close(spare.handle) // Nothing was written through it.
	}
	if p.requests != nil {
		close(p.requests)
	}
	disk.Unmap(p.zeros)
}

// prepare opens a segment for writing, and first creates it unless an earlier attempt or run did.
func (p *preparer) prepare(index uint64) (segment, error) {
	p.path = p.store.appendSegmentPath(p.path[:0], index)
	path := unsafe.String(&p.path[0], len(p.path)) // Neither the disk nor an error keeps it.
	if index > p.newest {
		err := p.store.publish(p.store.segmentDraft, path, p.mode, func(h disk.Handle) error { return p.fill(h, index) })
		if err != nil {
			return segment{}, err
		}
		p.newest = index
	}
	if err := p.identity.countSegment(index); err != nil {
		return segment{}, err
	}
	h, err := p.store.disk.Open(path, p.mode|disk.Write|disk.Durable)
	if err != nil {
		return segment{}, failed("open", path, err)
	}
	header, err := p.readHeader(h)
	if err != nil {
		return segment{}, failed("read", path, errors.Join(err, p.store.disk.Close(h)))
	}
	return segment{header, h, header.blockSize}, nil
}

// fill writes every block, so that a commit changes no metadata and needs no new space.
func (p *preparer) fill(h disk.Handle, index uint64) error {
	header := p.template
	header.index, header.salt = index, p.random()
	if index == p.identity.firstSegment {
		header.start.sequence = 1
	}
	err := p.store.disk.Reserve(h, header.size)
	header.encode(p.zeros)
	for offset := int64(0); err == nil && offset < header.size; offset += fillSize {
		err = p.store.disk.WriteAt(h, p.zeros[:min(fillSize, header.size-offset)], offset)
		clear(p.zeros[:segmentHeaderSize])
		if p.stopping.Load() {
			err = errStopping
		}
	}
	return err
}

func (p *preparer) readHeader(h disk.Handle) (segmentHeader, error) {
	block := p.zeros[:p.template.blockSize]
	defer clear(block)
	n, err := p.store.disk.ReadAt(h, block, 0)
	if err != nil {
		return segmentHeader{}, err
	}
	return decodeSegmentHeader(block[:n])
}
