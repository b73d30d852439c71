package service

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spindle/spindle/internal/layout"
)

// A saved part of the state is a count (8 bytes) and then that many values, or keys and values. Each is
// a size (4) and the value as a message would have it, less its last zeros. Numbers are little-endian.

var le = binary.LittleEndian

// Save writes one value to a snapshot. Its type may be whatever a message's field may be.
//
// A struct may later gain fields at its end, and a snapshot further parts at its end: from an older
// snapshot they load as zero or empty. While a new field is zero, an older binary can load it too.
func Save[T any](w io.Writer, value *T) error { return SaveSlice(w, []T{*value}) }

// Load reads what Save wrote.
func Load[T any](r io.Reader, value *T) error {
	var values []T
	err := LoadSlice(r, &values)
	if len(values) > 1 {
		return fmt.Errorf("the snapshot has %d values where one %T is wanted: load the parts in the order of saving", len(values), *value)
	}
	if len(values) == 1 {
		*value = values[0]
	}
	return err
}

// SaveSlice is Save for a slice.
func SaveSlice[T any](w io.Writer, values []T) error {
	c, err := newCodec[T]()
	if err == nil {
		err = binary.Write(w, le, uint64(len(values)))
	}
	for i := 0; i < len(values) && err == nil; i++ {
		_, err = w.Write(c.encode(values[i]))
	}
	return err
}

// LoadSlice appends what SaveSlice wrote.
func LoadSlice[T any](r io.Reader, values *[]T) error {
	c, err := newCodec[T]()
	if err != nil {
		return err
	}
	return loadEach(r, func() error {
		value, err := c.decode(r)
		if err == nil {
			*values = append(*values, value)
		}
		return err
	})
}

// SaveMap is Save for a map. It sorts the keys, so that equal maps give equal bytes.
func SaveMap[K comparable, V any](w io.Writer, m map[K]V) error {
	keys, err1 := newCodec[K]()
	values, err2 := newCodec[V]()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	entries := make([][]byte, 0, len(m))
	for key, value := range m {
		entries = append(entries, slices.Concat(keys.encode(key), values.encode(value)))
	}
	slices.SortFunc(entries, bytes.Compare)
	err := binary.Write(w, le, uint64(len(m)))
	for i := 0; i < len(entries) && err == nil; i++ {
		_, err = w.Write(entries[i])
	}
	return err
}

// LoadMap adds what SaveMap wrote to a map, which must not be nil.
func LoadMap[K comparable, V any](r io.Reader, m map[K]V) error {
	keys, err1 := newCodec[K]()
	values, err2 := newCodec[V]()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	return loadEach(r, func() error {
		key, err := keys.decode(r)
		if err == nil {
			m[key], err = values.decode(r)
		}
		return err
	})
}

func loadEach(r io.Reader, load func() error) error {
	var count uint64
	err := binary.Read(r, le, &count)
	if errors.Is(err, io.EOF) {
		return nil // The snapshot is older than this part.
	}
	for ; count > 0 && err == nil; count-- {
		err = load()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the snapshot ends in the middle of a part: load the parts in the order of saving")
	}
	return err
}

// codec turns values of one type into their saved form, and back.
type codec[T any] struct {
	*layout.Layout
	value  T
	buffer []byte
}

func newCodec[T any]() (*codec[T], error) {
	l, err := layout.OfValue[T]()
	if err != nil {
		return nil, fmt.Errorf("the state cannot be saved: %w", err)
	}
	return &codec[T]{Layout: l, buffer: make([]byte, 4+l.Size)}, nil
}

// encode returns bytes that are valid until the next call.
func (c *codec[T]) encode(value T) []byte {
	c.value = value
	saved := c.Finish(layout.Bytes(&c.value), layout.Newest)
	return append(le.AppendUint32(c.buffer[:0], uint32(len(saved))), saved...)
}

func (c *codec[T]) decode(r io.Reader) (value T, err error) {
	if _, err := io.ReadFull(r, c.buffer[:4]); err != nil {
		return value, err
	}
	size := int(le.Uint32(c.buffer))
	saved := c.buffer[:min(size, c.Size)]
	if _, err := io.ReadFull(r, saved); err != nil {
		return value, err
	}
	if size > c.Size || !c.Valid(saved) || !c.Knows(saved, layout.Newest) {
		return value, fmt.Errorf("a value in the snapshot is not a %v, or has fields that this binary lacks: run the one that wrote it, or a later one", c.Type)
	}
	copy(layout.Bytes(&value), saved)
	return value, nil
}
