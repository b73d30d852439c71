package store

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

type sample struct {
	number int64
	text   string
	flag   bool
}

func (s *sample) Fields(c *Coder) {
	Number(c, &s.number)
	c.Text(&s.text)
	c.Flag(&s.flag)
}

func FuzzRecord(f *testing.F) {
	f.Add(int64(-5), "text", true, []byte{1, 200})
	f.Fuzz(func(t *testing.T, number int64, text string, flag bool, damaged []byte) {
		_ = decode(damaged, new(sample))
		written, read := sample{number, text, flag}, sample{}
		value := encode(&written)
		if err := decode(value, &read); err != nil || read != written {
			t.Fatalf("%v became %v, %v", written, read, err)
		}
		if err := decode(value[:len(value)-1], &read); err != nil || read != (sample{number, text, false}) {
			t.Fatalf("without its last field, %v became %v, %v", written, read, err)
		}
	})
}

func TestALaterFormatIsRefusedByName(t *testing.T) {
	files, log := vfs.NewMem(), slog.New(slog.DiscardHandler)
	s, err := Open("store", files, log)
	if err != nil {
		t.Fatal(err)
	}
	b := s.Batch()
	b.Set(Key{formatKey}, []byte("2"))
	b.Apply()
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := Open("store", files, log); err == nil || !strings.Contains(err.Error(), `format "2"`) {
		t.Error(err)
	}
}
