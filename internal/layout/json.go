package layout

import (
	"encoding/binary"
	"encoding/json"
	"reflect"
)

// Room returns the field that holds the items of a list, or with isText the bytes of a text. Their
// count is at the start of t.
func Room(t reflect.Type) (room reflect.StructField, isText, ok bool) {
	if t.Kind() != reflect.Struct || t.NumField() != 4 {
		return room, false, false
	}
	isText = t.Field(0).Type == reflect.TypeFor[TextMark]()
	return t.Field(3), isText, isText || t.Field(0).Type == reflect.TypeFor[ListMark]()
}

func isList(t reflect.Type) bool {
	_, isText, ok := Room(t)
	return ok && !isText
}

// AppendJSON appends a valid, whole and aligned message to b, as an object whose values are as
// [Field.Format] gives them.
func (l *Layout) AppendJSON(b, message []byte) []byte { return appendObject(b, l.Type, message) }

func appendObject(b []byte, t reflect.Type, raw []byte) []byte {
	b = append(b, '{')
	for f := range t.Fields() {
		if f.Name == "_" || f.Type.Size() == 0 {
			continue
		}
		if b[len(b)-1] != '{' {
			b = append(b, ',')
		}
		b = appendValue(append(b, `"`+f.Name+`":`...), f.Type, raw[f.Offset:])
	}
	return append(b, '}')
}

func appendValue(b []byte, t reflect.Type, raw []byte) []byte {
	switch {
	case isList(t):
		room, _, _ := Room(t)
		return appendItems(b, room.Type.Elem(), int(binary.LittleEndian.Uint16(raw)), raw[room.Offset:])
	case t.Implements(stringer):
	case t.Kind() == reflect.Struct:
		return appendObject(b, t, raw)
	case t.Kind() == reflect.Array && t.Elem().Kind() != reflect.Uint8:
		return appendItems(b, t.Elem(), t.Len(), raw)
	}
	value, isText := (&Field{Type: t}).Format(raw)
	if !isText {
		return append(b, value...)
	}
	quoted, _ := json.Marshal(value) // Any string can be.
	return append(b, quoted...)
}

func appendItems(b []byte, item reflect.Type, count int, raw []byte) []byte {
	b = append(b, '[')
	for i := range count {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendValue(b, item, raw[i*int(item.Size()):])
	}
	return append(b, ']')
}
