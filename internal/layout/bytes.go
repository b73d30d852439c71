package layout

import (
	"encoding/binary"
	"math"
	"unicode/utf8"
)

// Newest stands for a version that has every field.
const Newest = math.MaxUint32

// Valid reports whether b can be read as the message: it does not end within a number, each bool
// is 0 or 1, and each text or list keeps to its room. It may be longer than the message.
func (l *Layout) Valid(b []byte) bool {
	if len(b) < l.Size && l.within[len(b)] {
		return false
	}
	for _, at := range l.bools {
		if at < len(b) && b[at] > 1 {
			return false
		}
	}
	for i := range l.lists {
		if !l.lists[i].valid(b) {
			return false
		}
	}
	return true
}

func (l *list) valid(b []byte) bool {
	if l.countAt >= len(b) {
		return true
	}
	end := l.room.from + int(binary.LittleEndian.Uint16(b[l.countAt:]))*l.itemSize
	return end <= l.room.to && zeros(part(b, end, l.room.to)) && (!l.text || utf8.Valid(part(b, l.room.from, end)))
}

func part(b []byte, from, to int) []byte { return b[min(from, len(b)):min(to, len(b))] }

func zeros(b []byte) bool {
	var bits byte
	for _, c := range b {
		bits |= c
	}
	return bits == 0
}

// Knows reports whether b sets nothing but the fields that the message has at a version. A later
// field may lie in what is padding now.
func (l *Layout) Knows(b []byte, version uint32) bool {
	for _, s := range l.padding {
		if !zeros(part(b, s.from, s.to)) {
			return false
		}
	}
	return zeros(part(b, l.shape(version).end, len(b)))
}

func (l *Layout) shape(version uint32) *shape {
	i := len(l.shapes) - 1
	for i > 0 && l.shapes[i].since > version {
		i--
	}
	return &l.shapes[i]
}

// Whole returns a message at its full size: in place, or if it ends early, as a copy in room.
func (l *Layout) Whole(b, room []byte) []byte {
	if len(b) >= l.Size {
		return b[:l.Size]
	}
	room = room[:l.Size]
	clear(room[copy(room, b):])
	return room
}

// ClearPadding clears the bytes between fields, where Go leaves anything and a later field may lie.
func (l *Layout) ClearPadding(b []byte) {
	for _, s := range l.padding {
		clear(part(b, s.from, s.to))
	}
}

// Finish turns a struct's memory into the bytes that a binary of that version would send, in place.
// A message with a text or a list loses its last zeros.
func (l *Layout) Finish(b []byte, version uint32) []byte {
	l.ClearPadding(b)
	s := l.shape(version)
	if b = b[:s.size]; len(l.shapes) > 1 {
		clear(b[s.end:])
	}
	if !s.varies {
		return b
	}
	end := len(b)
	for end > 0 && b[end-1] == 0 {
		end--
	}
	for end < len(b) && l.within[end] {
		end++
	}
	return b[:end]
}
