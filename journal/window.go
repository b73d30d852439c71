package journal

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/spindle/spindle/internal/disk"
)

const windowSize = 4 << 20

// window reads one segment at a time, in large aligned pieces.
type window struct {
	store *store
	mode  disk.Mode
	flush bool // Flush each segment before reading it.

	segmentHeader // Of the open segment; index is 0 if there is none.
	handle        disk.Handle
	fileSize      int64

	buffer []byte
	held   []byte // The part of buffer that mirrors the file from offset base.
	base   int64
}

// fault is something wrong with what a journal holds, as opposed to a failure to read it.
type fault struct {
	position
	cause error
}

func (f *fault) Error() string { return f.cause.Error() }

// position is a place in the journal.
type position struct {
	segment uint64
	offset  int64
}

// open moves the window to one of a node's segments, and checks its header.
func (w *window) open(node, index uint64) error {
	if w.index == index {
		return nil
	}
	w.close()
	path := w.store.segmentPath(index)
	h, err := w.store.disk.Open(path, w.mode)
	if errors.Is(err, fs.ErrNotExist) {
		return &fault{position{index, 0}, errors.New("the segment is missing")}
	}
	if err != nil {
		return failed("open", path, err)
	}
	w.handle, w.index = h, index
	if err = w.readHeader(node); err != nil {
		w.close()
	}
	return err
}

func (w *window) readHeader(node uint64) (err error) {
	if w.flush {
		if err := w.store.disk.Sync(w.handle); err != nil {
			return failed("flush", w.path(), err)
		}
	}
	if w.fileSize, err = w.store.disk.Size(w.handle); err != nil {
		return failed("measure", w.path(), err)
	}
	p, err := w.read(0, segmentHeaderSize)
	if err != nil {
		return err
	}
	h, err := decodeSegmentHeader(p)
	switch {
	case errors.Is(err, errNewerFormat):
		return failed("read", w.path(), err)
	case err != nil:
	case h.node != node:
		err = fmt.Errorf("the segment belongs to another node, %016x, and this is node %016x", h.node, node)
	case h.index != w.index:
		err = fmt.Errorf("the file holds segment %d under the wrong name", h.index)
	default:
		w.segmentHeader = h
		return nil
	}
	return &fault{position{w.index, 0}, err}
}

// read returns size bytes, at most a batch's worth, or fewer where the file ends. They are valid
// until the next call.
func (w *window) read(offset, size int64) ([]byte, error) {
	if offset >= w.fileSize {
		return nil, nil
	}
	end := min(offset+size, w.fileSize)
	if offset < w.base || end > w.base+int64(len(w.held)) {
		w.base, w.held = offset&^(maxBlockSize-1), nil
		n, err := w.store.disk.ReadAt(w.handle, w.buffer, w.base)
		if err != nil {
			return nil, failed(fmt.Sprintf("read offset %d of", offset), w.path(), err)
		}
		w.held = w.buffer[:n]
	}
	held := int64(len(w.held))
	return w.held[min(offset-w.base, held):min(end-w.base, held)], nil
}

func (w *window) path() string { return w.store.segmentPath(w.index) }

func (w *window) close() {
	if w.index != 0 {
		_ = w.store.disk.Close(w.handle) // It was only read.
	}
	w.segmentHeader, w.held, w.base = segmentHeader{}, nil, 0
}
