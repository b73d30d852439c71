package layout

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math"
	"reflect"
	"strings"
	"unicode"
	"unicode/utf8"
	"unsafe"
)

// Field is one value of a message, as a person would read it: a number, a bool, an array of
// bytes, or anything with a String method.
type Field struct {
	Name   string // Such as Price, or Legs[1].Price.
	Type   reflect.Type
	offset int
}

var stringer = reflect.TypeFor[fmt.Stringer]()

// Fields lists a message's values in order.
func (l *Layout) Fields() []Field { return appendFields(nil, Field{Type: l.Type}) }

func appendFields(all []Field, f Field) []Field {
	switch t := f.Type; {
	case t.Size() == 0:
	case f.Name != "" && t.Implements(stringer):
		all = append(all, f)
	case t.Kind() == reflect.Struct:
		for inner := range t.Fields() {
			if inner.Name != "_" {
				all = appendFields(all, Field{strings.TrimPrefix(f.Name+"."+inner.Name, "."), inner.Type, f.offset + int(inner.Offset)})
			}
		}
	case t.Kind() == reflect.Array && t.Elem().Kind() != reflect.Uint8:
		for i := range t.Len() {
			all = appendFields(all, Field{fmt.Sprintf("%s[%d]", f.Name, i), t.Elem(), f.offset + i*int(t.Elem().Size())})
		}
	default:
		all = append(all, f)
	}
	return all
}

// Format returns the field's value in a valid, aligned message. Unless isText, it is a number, a
// bool or a list as JSON writes it. Bytes are text if they are printable up to their padding of zeros, and
// otherwise hexadecimal after 0x.
func (f *Field) Format(message []byte) (value string, isText bool) {
	raw := message[f.offset:][:f.Type.Size()]
	v := reflect.NewAt(f.Type, unsafe.Pointer(&raw[0])).Elem()
	switch {
	case isList(f.Type):
		return string(appendValue(nil, f.Type, raw)), false
	case f.Type.Implements(stringer):
		return fmt.Sprint(v), true
	case v.Kind() == reflect.Array:
		if text := bytes.TrimRight(raw, "\x00"); utf8.Valid(text) && !bytes.ContainsFunc(text, unicode.IsControl) {
			return string(text), true
		}
		return "0x" + hex.EncodeToString(raw), true
	}
	return fmt.Sprint(v), v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0))
}
