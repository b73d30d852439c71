package service

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"unicode/utf8"
	"unsafe"

	"github.com/spindle/spindle/internal/layout"
)

// The errors of a Text and a List. A handler may return them as they are.
var (
	ErrTooLong error = &Rejection{Reason: "the text or list is longer than its field has room for"}
	ErrNotUTF8 error = &Rejection{Reason: "the text is not UTF-8"}
)

// Text is UTF-8 of varying length. Room is an array of bytes that bounds it, as in Text[[64]byte].
// It holds no pointer, so it can be copied, compared and used as a key. The zero value is empty.
//
// Room that is not used at the end of a message is neither sent nor journaled, so put the longest last.
type Text[Room comparable] struct {
	_     layout.TextMark
	_     [0]byte
	count uint16
	room  Room
}

// TextOf returns a Text for a literal, as in TextOf[[64]byte]("rent"). It panics where Set would fail.
func TextOf[Room comparable](s string) (t Text[Room]) {
	if err := t.Set(s); err != nil {
		panic(err)
	}
	return t
}

// Set replaces the text. After an error it is as it was.
func (t *Text[Room]) Set(s string) error {
	room := layout.Bytes(&t.room)
	switch {
	case len(s) > min(len(room), maxCount):
		return ErrTooLong
	case !utf8.ValidString(s):
		return ErrNotUTF8
	}
	clear(room[copy(room, s):])
	t.count = uint16(len(s))
	return nil
}

const maxCount = 1<<16 - 1

// Len returns the length in bytes.
func (t *Text[Room]) Len() int { return int(t.count) }

// Bytes returns the text in place, without allocating. Do not change it.
func (t *Text[Room]) Bytes() []byte { return slices.Clip(layout.Bytes(&t.room)[:t.count]) }

// String returns a copy.
func (t Text[Room]) String() string { return string(t.Bytes()) }

// MarshalText makes it a string in JSON.
func (t Text[Room]) MarshalText() ([]byte, error) { return t.Bytes(), nil }

// UnmarshalText is Set.
func (t *Text[Room]) UnmarshalText(text []byte) error {
	if err := t.Set(string(text)); err != nil {
		return fmt.Errorf("%w: give up to %d bytes of UTF-8", err, unsafe.Sizeof(t.room))
	}
	return nil
}

// List is a list of varying length. Room is an array of items that bounds it, as in
// List[Leg, [8]Leg]. In all else it is like a [Text].
type List[Item, Room comparable] struct {
	_     layout.ListMark
	_     [0]Item
	count uint16
	room  Room
}

func (l *List[Item, Room]) all() []Item {
	var item Item
	return unsafe.Slice((*Item)(unsafe.Pointer(&l.room)), min(unsafe.Sizeof(l.room)/unsafe.Sizeof(item), maxCount))
}

// Append adds an item, or returns [ErrTooLong] if the list is full.
func (l *List[Item, Room]) Append(item Item) error {
	if l.Full() {
		return ErrTooLong
	}
	l.all()[l.count] = item
	l.count++
	return nil
}

// Len returns the number of items.
func (l *List[Item, Room]) Len() int { return int(l.count) }

// Full reports whether there is no room for another item.
func (l *List[Item, Room]) Full() bool { return l.Len() == len(l.all()) }

// Items returns the items in place, without allocating.
func (l *List[Item, Room]) Items() []Item { return slices.Clip(l.all()[:l.count]) }

// String is for people.
func (l List[Item, Room]) String() string { return fmt.Sprintf("%+v", l.Items()) }

// MarshalJSON makes it an array.
func (l List[Item, Room]) MarshalJSON() ([]byte, error) { return json.Marshal(l.Items()) }

// UnmarshalJSON reads an array, and refuses a field that the items lack.
func (l *List[Item, Room]) UnmarshalJSON(text []byte) error {
	var items []Item
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&items); err != nil {
		return err
	}
	if len(items) > len(l.all()) {
		return fmt.Errorf("%w: give up to %d items", ErrTooLong, len(l.all()))
	}
	*l = List[Item, Room]{count: uint16(len(items))}
	copy(l.all(), items)
	return nil
}
