// Package layout checks that a Go struct can be used as a message, and converts between such a
// struct and its bytes in place.
//
// A message's bytes are the struct's memory on a 64-bit little-endian machine: every field at
// the next multiple of its own size, with the padding zeroed.
package layout

import (
	"fmt"
	"reflect"
	"unsafe"
)

// Layout describes one message type.
type Layout struct {
	Type    reflect.Type
	Size    int
	padding []span
	bools   []int
	filled  int // While the layout is built: the end of the last field.
}

type span struct{ from, to int }

// Of checks a message type. limit is the most bytes that it may have.
func Of[T any](limit int) (*Layout, error) {
	t := reflect.TypeFor[T]()
	if t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("message %v is a %v: make it a struct", t, t.Kind())
	}
	l := &Layout{Type: t, Size: int(t.Size())}
	if l.Size > limit {
		return nil, fmt.Errorf("message %v has %d bytes: the limit is %d", t, l.Size, limit)
	}
	if err := l.add(t, 0, t.String()); err != nil {
		return nil, err
	}
	l.padTo(l.Size)
	return l, nil
}

func (l *Layout) add(t reflect.Type, offset int, name string) error {
	switch t.Kind() {
	case reflect.Struct:
		return l.addFields(t, offset, name)
	case reflect.Array:
		return l.addElements(t, offset, name)
	case reflect.Bool:
		l.bools = append(l.bools, offset)
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64, reflect.Float32, reflect.Float64,
		reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
	case reflect.Int, reflect.Uint, reflect.Uintptr:
		return fmt.Errorf("field %s is %v, whose size depends on the machine: use a sized integer such as int64", name, t)
	default:
		return fmt.Errorf("field %s is %v, which cannot be read in place: use sized numbers, bool, and arrays or structs of them", name, t)
	}
	l.padTo(offset)
	l.filled += int(t.Size())
	return nil
}

func (l *Layout) addFields(t reflect.Type, offset int, name string) error {
	for field := range t.Fields() {
		into := l
		if field.Name == "_" { // Checked like any other, but left as padding.
			into = new(Layout)
		}
		if err := into.add(field.Type, offset+int(field.Offset), name+"."+field.Name); err != nil {
			return err
		}
	}
	return nil
}

func (l *Layout) addElements(t reflect.Type, offset int, name string) error {
	count, size := t.Len(), int(t.Elem().Size())
	if size == 0 {
		return nil
	}
	for i := range count {
		if err := l.add(t.Elem(), offset+i*size, name+"[]"); err != nil {
			return err
		}
	}
	return nil
}

func (l *Layout) padTo(offset int) {
	if offset > l.filled {
		l.padding = append(l.padding, span{l.filled, offset})
	}
	l.filled = offset
}

// Valid reports whether b can be read as the message: it has the right size, and each bool is
// 0 or 1.
func (l *Layout) Valid(b []byte) bool {
	if len(b) != l.Size {
		return false
	}
	for _, at := range l.bools {
		if b[at] > 1 {
			return false
		}
	}
	return true
}

// ZeroPadding clears the bytes between fields, which Go leaves undefined.
func (l *Layout) ZeroPadding(b []byte) {
	for _, s := range l.padding {
		clear(b[s.from:s.to])
	}
}

// Bytes returns the memory of a message.
func Bytes[T any](message *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(message)), unsafe.Sizeof(*message))
}

// View reads a message in place. b must be Valid for it, and aligned to 8 bytes.
func View[T any](b []byte) *T {
	var message T
	if unsafe.Sizeof(message) == 0 {
		return new(T)
	}
	return (*T)(unsafe.Pointer(unsafe.SliceData(b[:unsafe.Sizeof(message)])))
}

// Aligned returns size bytes that are aligned for View.
func Aligned(size int) []byte {
	words := make([]uint64, size/8+1)
	return unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), size)
}
