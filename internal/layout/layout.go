// Package layout checks that a Go struct can be used as a message, and converts between such a
// struct and its bytes in place.
//
// A message's bytes are the struct's memory on a 64-bit little-endian machine: every field at
// the next multiple of its own size, with the padding zeroed. They may end early, and the rest is
// then zeros. That is how an old message lacks a new field, and how a short text takes little room.
package layout

import (
	"fmt"
	"reflect"
	"strconv"
	"unsafe"
)

// Layout describes one message type.
type Layout struct {
	Type      reflect.Type
	Size      int
	padding   []span
	bools     []int
	lists     []list
	within    []bool  // For each offset, whether it is in the middle of a number.
	shapes    []shape // By version, from the first.
	versioned bool
	filled    int // While the layout is built: the end of the last field.
}

type span struct{ from, to int }

// shape is the struct as it was at one version of the service.
type shape struct {
	since     uint32
	end, size int // Of its last field, and with the padding after that.
	varies    bool
}

// list is a text or a list: a count of 2 bytes, and room for the items.
type list struct {
	countAt, itemSize int
	room              span
	text              bool
}

// ListMark is the first field of a list. After it come an empty array of the items' type, the count,
// and the room.
type ListMark struct{}

// TextMark is the same for a text.
type TextMark struct{}

// Of checks a message type. limit is the most bytes that it may have.
func Of[T any](limit int) (*Layout, error) {
	t := reflect.TypeFor[T]()
	if t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("message %v is a %v: make it a struct", t, t.Kind())
	}
	if int(t.Size()) > limit {
		return nil, fmt.Errorf("message %v has %d bytes: the limit is %d", t, t.Size(), limit)
	}
	l, err := build(t, true)
	if err != nil {
		return nil, err
	}
	return l, l.findShapes()
}

// OfValue checks a type that is only stored. It need not be a struct, and has no versions.
func OfValue[T any]() (*Layout, error) { return build(reflect.TypeFor[T](), false) }

func build(t reflect.Type, versioned bool) (*Layout, error) {
	l := &Layout{Type: t, Size: int(t.Size()), within: make([]bool, t.Size()), versioned: versioned}
	name := t.String()
	if t.Kind() != reflect.Struct {
		name = "[a key or a value]"
	}
	if err := l.add(t, 0, name); err != nil {
		return nil, err
	}
	l.padTo(l.Size)
	l.shapes = []shape{{since: 1, end: l.Size, size: l.Size, varies: true}}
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
	case reflect.String:
		return fmt.Errorf("field %s is %v, which cannot be read in place: use service.Text", name, t)
	case reflect.Slice:
		return fmt.Errorf("field %s is %v, which cannot be read in place: use service.List", name, t)
	default:
		return fmt.Errorf("field %s is %v, which cannot be read in place: use sized numbers, bool, Text, List, and arrays or structs of them", name, t)
	}
	l.padTo(offset)
	l.filled += int(t.Size())
	for at := offset + 1; at < l.filled; at++ {
		l.within[at] = true
	}
	return nil
}

func (l *Layout) addFields(t reflect.Type, offset int, name string) error {
	isList, err := l.noteList(t, offset, name)
	if err != nil {
		return err
	}
	for field := range t.Fields() {
		into, inner := l, name+"."+field.Name
		if field.Name == "_" { // Checked like any other, but left as padding.
			into = &Layout{within: make([]bool, len(l.within))}
		}
		if _, tagged := field.Tag.Lookup("since"); tagged && l.versioned && t != l.Type {
			return fmt.Errorf("field %s has a version, but only a message's own last fields can be added: move it there", inner)
		}
		if isList {
			inner = name
		}
		if err := into.add(field.Type, offset+int(field.Offset), inner); err != nil {
			return err
		}
	}
	return nil
}

func (l *Layout) noteList(t reflect.Type, offset int, name string) (isList bool, err error) {
	if t.NumField() != 4 {
		return false, nil
	}
	mark, item, count, room := t.Field(0).Type, t.Field(1).Type, t.Field(2), t.Field(3)
	text := mark == reflect.TypeFor[TextMark]()
	if !text && mark != reflect.TypeFor[ListMark]() {
		return false, nil
	}
	if item = item.Elem(); room.Type.Kind() != reflect.Array || room.Type.Elem() != item || room.Type.Size() == 0 {
		return false, fmt.Errorf("field %s has %v as its room: give an array such as [16]%v", name, room.Type, item)
	}
	from := offset + int(room.Offset)
	l.lists = append(l.lists, list{offset + int(count.Offset), int(item.Size()), span{from, from + int(room.Type.Size())}, text})
	return true, nil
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

// findShapes reads the tags that say which version of the service added a field.
func (l *Layout) findShapes() error {
	l.shapes = []shape{{since: 1}}
	align := 1
	for field := range l.Type.Fields() {
		s := &l.shapes[len(l.shapes)-1]
		if tag, tagged := field.Tag.Lookup("since"); tagged || s.since > 1 {
			since, err := strconv.ParseUint(tag, 10, 32)
			if err != nil || uint32(since) < s.since {
				return fmt.Errorf(`field %v.%s needs a tag such as since:"%d", no lower than the field before it: add fields at the end`,
					l.Type, field.Name, max(s.since, 2))
			}
			if uint32(since) > s.since {
				l.shapes = append(l.shapes, shape{since: uint32(since)})
				s = &l.shapes[len(l.shapes)-1]
			}
		}
		align = max(align, field.Type.Align())
		s.end = int(field.Offset + field.Type.Size())
		s.size, s.varies = (s.end+align-1)/align*align, len(l.lists) > 0 && l.lists[0].countAt < s.end
	}
	return nil
}

// NewestVersion returns the last version of the service that added a field, or 1.
func (l *Layout) NewestVersion() uint32 { return l.shapes[len(l.shapes)-1].since }

// Bytes returns the memory of a message.
func Bytes[T any](message *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(message)), unsafe.Sizeof(*message))
}

// View reads a message in place. b must be valid and whole, and aligned to 8 bytes.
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
