package ring_test

import (
	"bytes"
	"errors"
	"runtime"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/spindle/spindle/ring"
)

func TestRecordLimits(t *testing.T) {
	for _, c := range [][2]int{{8, 1}, {100, 8}, {64, 0}, {64, 57}} {
		if _, err := ring.NewRecords(c[0], c[1]); err == nil {
			t.Errorf("a ring of %d bytes for payloads of %d was accepted", c[0], c[1])
		}
	}
	r, err := ring.NewRecords(64, 56)
	must(t, err)
	w := r.Writer(nil)
	r.Start()
	for size, fits := range map[int]bool{-1: false, 57: false, 56: true} {
		if _, _, err := w.Claim(size); (err == nil) != fits {
			t.Errorf("a record of %d bytes: %v", size, err)
		}
	}
}

func TestRecordsBehaveLikeABoundedQueue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const size = 128
		limit := rapid.IntRange(1, size-8).Draw(t, "limit")
		r, _ := ring.NewRecords(size, limit)
		w := rapid.SampledFrom([]func() *ring.Writer{r.SharedWriter, func() *ring.Writer { return r.Writer(nil) }}).Draw(t, "writer")()
		c := r.Poller(nil)
		r.Start()
		var queue [][]byte
		used, room := 0, func(b []byte) int { return 8 + (len(b)+7)/8*8 }
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				payload := rapid.SliceOfN(rapid.Byte(), 0, limit).Draw(t, "payload")
				seq, record, err := w.TryClaim(len(payload))
				if full := used+room(payload) > size; full != errors.Is(err, ring.ErrFull) {
					t.Fatalf("with %d bytes used: %v", used, err)
				} else if !full {
					record.Tag = uint32(copy(record.Payload(), payload))
					w.Publish(seq)
					queue, used = append(queue, payload), used+room(payload)
				}
			},
			"poll": func(t *rapid.T) {
				waiting := len(queue)
				n := c.Poll(func(_ uint64, record *ring.Record, _ bool) {
					if !bytes.Equal(record.Payload(), queue[0]) || int(record.Tag) != len(queue[0]) {
						t.Fatalf("got %x, want %x", record.Payload(), queue[0])
					}
					queue, used = queue[1:], used-room(queue[0])
				})
				if n != waiting-len(queue) || n == 0 && waiting > 0 {
					t.Fatalf("polled %d of %d", n, waiting)
				}
			},
		})
	})
}

// writePattern publishes a record whose size and bytes follow from its tag.
func writePattern(w *ring.Writer, tag uint32) {
	seq, record, _ := w.Claim(int(tag % 100))
	record.Tag = tag
	for i := range record.Payload() {
		record.Payload()[i] = byte(tag)
	}
	w.Publish(seq)
}

func isPattern(r *ring.Record) bool {
	return len(r.Payload()) == int(r.Tag%100) && bytes.Count(r.Payload(), []byte{byte(r.Tag)}) == len(r.Payload())
}

func TestStressSharedRecords(t *testing.T) {
	r, err := ring.NewRecords(1024, 99)
	must(t, err)
	whole := 0
	r.Handle(handler(func(_ uint64, record *ring.Record) {
		if isPattern(record) {
			whole++
		}
	}))
	w := r.SharedWriter()
	r.Start()
	var writing sync.WaitGroup
	for range 4 {
		writing.Go(func() {
			for tag := range uint32(stressCount() / 4) {
				writePattern(w, tag)
			}
		})
	}
	writing.Wait()
	r.Close()
	if err := r.Wait(); err != nil || whole != stressCount() {
		t.Errorf("%d records were whole: %v", whole, err)
	}
}

func TestAFailedRecordIsSkippedWhole(t *testing.T) {
	r, err := ring.NewRecords(1024, 99)
	must(t, err)
	whole := 0
	r.Handle(&ring.Handler[ring.Record]{OnFailure: ring.Skip, Event: func(_ uint64, record *ring.Record, _ bool) error {
		if isPattern(record) {
			whole++
		}
		return errBad
	}})
	w := r.Writer(nil)
	r.Start()
	for tag := range uint32(200) {
		writePattern(w, tag)
	}
	r.Close()
	if err := r.Wait(); err != nil || whole != 200 {
		t.Errorf("%d records were whole: %v", whole, err)
	}
}

func TestAReaderIsToldWhenItIsLapped(t *testing.T) {
	eachProducer(t, 16, func(t *testing.T, r *ring.Ring[int], p *ring.Producer) {
		r.Start()
		must(t, publish(r, p, 0))
		reader := r.Reader()
		for n := 1; n <= 14; n++ { // Seven eighths of the ring.
			must(t, publish(r, p, n))
		}
		if seq, event, err := reader.Next(); seq != 1 || err != nil || *event != 1 {
			t.Fatalf("first: %d, %v, %v", seq, event, err)
		}
		for n := 15; n < 100; n++ {
			must(t, publish(r, p, n))
		}
		if seq, event, err := reader.Next(); seq != 100 || event != nil || !errors.Is(err, ring.ErrLapped) {
			t.Fatalf("lapped: %d, %v, %v", seq, event, err)
		}
		if _, event, err := reader.Next(); event != nil || err != nil {
			t.Fatalf("caught up: %v, %v", event, err)
		}
		must(t, publish(r, p, 100))
		if seq, event, err := reader.Next(); seq != 100 || err != nil || *event != 100 {
			t.Fatalf("afterwards: %d, %v, %v", seq, event, err)
		}
	})
}

func TestAReaderWaitsForItsGroup(t *testing.T) {
	r := newRing[int](t, 8)
	p, first := r.Producer(nil), r.Poller(nil)
	reader := first.Reader()
	r.Start()
	must(t, publish(r, p, 1))
	if _, event, _ := reader.Next(); event != nil {
		t.Fatal("the reader overtook the poller")
	}
	first.Poll(func(_ uint64, event *int, _ bool) { *event++ })
	if _, event, _ := reader.Next(); event == nil || *event != 2 {
		t.Fatalf("got %v", event)
	}
}

// The ring is so small that the reader is often in the very slot that is being rewritten.
func TestStressAReaderNeverSeesATornRecord(t *testing.T) {
	for _, writers := range []int{1, 3} {
		r, err := ring.NewRecords(256, 99)
		must(t, err)
		var w *ring.Writer
		if writers == 1 {
			w = r.Writer(nil)
		} else {
			w = r.SharedWriter()
		}
		reader := r.Reader()
		r.Start()
		done := make(chan struct{})
		var writing sync.WaitGroup
		for range writers {
			writing.Go(func() { writeUntil(done, w) })
		}
		for read, lapped := 0, 0; read < stressCount()/100 || lapped < 100; {
			switch _, record, err := reader.Next(); {
			case err != nil:
				lapped++
			case record == nil:
				runtime.Gosched()
			case !isPattern(record):
				t.Fatalf("torn: tag %d in %d slots", record.Tag, record.Slots())
			default:
				read++
			}
		}
		close(done)
		writing.Wait()
	}
}

// writeUntil yields after bursts of varying length, so that a reader on the same CPU both keeps
// up and falls behind.
func writeUntil(done <-chan struct{}, w *ring.Writer) {
	for tag, burst := uint32(0), 0; ; burst++ {
		for range 1 << (burst % 8) {
			tag++
			writePattern(w, tag)
		}
		select {
		case <-done:
			return
		default:
			runtime.Gosched()
		}
	}
}
