package ring

import (
	"fmt"
	"math/bits"
	"sync/atomic"
	"unsafe"
)

// RecordHeaderSize is the size of a Record, and of each slot of a record ring, in bytes.
const RecordHeaderSize = 8

// MaxRecordSize is the largest limit that NewRecords accepts, in bytes.
const MaxRecordSize = 1 << 30

// Record is the header of a byte string in a record ring. Its payload follows it in memory, so
// use it only through the pointer that the ring gives. To keep one, copy its Payload.
type Record struct {
	_    [0]atomic.Uint64 // Aligns the payload, and makes go vet report a copy.
	size uint32           // Header and payload.
	// Tag is the producer's to set, for example to the payload's type.
	Tag uint32
}

// Payload returns the record's bytes, in place and aligned to 8.
func (r *Record) Payload() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(r)), r.size)[RecordHeaderSize:]
}

// Slots returns how many sequences the record takes up: the next record is that much later.
func (r *Record) Slots() uint64 { return slotsFor(uint64(r.size)) }

func slotsFor(size uint64) uint64 { return (size + RecordHeaderSize - 1) / RecordHeaderSize }

// Records is a ring of byte strings of varying length. It is wired, started and closed like a
// [Ring], with [Record] for T. Each record is contiguous, even one that wraps.
type Records struct {
	graph[Record]
	maxPayload int
}

// NewRecords allocates a ring of size bytes, a power of two, for payloads of up to maxPayload
// bytes. A record takes its payload, rounded up to a multiple of 8, plus 8.
func NewRecords(size, maxPayload int) (*Records, error) {
	const least, most = 2 * RecordHeaderSize, MaxSlots * RecordHeaderSize
	if size < least || size > most || bits.OnesCount(uint(size)) != 1 {
		return nil, fmt.Errorf("record ring of %d bytes: use a power of two from %d to %d", size, least, most)
	}
	if limit := min(size-RecordHeaderSize, MaxRecordSize); maxPayload < 1 || maxPayload > limit {
		return nil, fmt.Errorf("records of %d bytes in a ring of %d: allow from 1 to %d", maxPayload, size, limit)
	}
	r := &Records{maxPayload: maxPayload}
	r.init(size/RecordHeaderSize, int(slotsFor(uint64(maxPayload))))
	return r, nil
}

// Writer is the producer of a record ring.
type Writer struct {
	ring     *Records
	producer *Producer
}

// Writer returns the ring's only producer, for one goroutine at a time. See [Ring.Producer].
func (r *Records) Writer(w Waiter) *Writer { return &Writer{r, r.newProducer(w)} }

// SharedWriter returns the ring's only producer, for any number of goroutines at once. See
// [Ring.SharedProducer].
func (r *Records) SharedWriter() *Writer { return &Writer{r, r.newSharedProducer()} }

// Claim reserves a record with size bytes of payload, waiting for room if need be. The payload
// holds stale bytes. The error is ErrClosed, or says that size is over the ring's limit.
func (w *Writer) Claim(size int) (seq uint64, record *Record, err error) {
	if uint(size) > uint(w.ring.maxPayload) {
		return 0, nil, w.tooLarge(size)
	}
	seq, err = w.producer.Claim(1 + int(slotsFor(uint64(size))))
	return seq, w.begin(seq, size, err), err
}

// TryClaim is Claim, but returns ErrFull instead of waiting.
func (w *Writer) TryClaim(size int) (seq uint64, record *Record, err error) {
	if uint(size) > uint(w.ring.maxPayload) {
		return 0, nil, w.tooLarge(size)
	}
	seq, err = w.producer.TryClaim(1 + int(slotsFor(uint64(size))))
	return seq, w.begin(seq, size, err), err
}

func (w *Writer) tooLarge(size int) error {
	return fmt.Errorf("record of %d bytes: this ring takes from 0 to %d", size, w.ring.maxPayload)
}

func (w *Writer) begin(seq uint64, size int, err error) *Record {
	if err != nil {
		return nil
	}
	record := w.ring.At(seq)
	*record = Record{size: uint32(RecordHeaderSize + size)}
	return record
}

// Publish hands the record claimed at seq to the consumers. For an exclusive writer that
// includes all its earlier claims, so a batch needs only its last record published.
func (w *Writer) Publish(seq uint64) { w.producer.Publish(seq, int(w.ring.At(seq).Slots())) }
