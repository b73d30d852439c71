package archive

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"testing"

	"github.com/spindle/spindle/internal/journal"
	"github.com/spindle/spindle/internal/journal/skips"
	"github.com/spindle/spindle/internal/journal/snapshot"
	"github.com/spindle/spindle/internal/testenv"
)

// frameEnds returns the offset after each whole frame.
func frameEnds(stream []byte) (ends []int) {
	for end := 0; end+frameHeaderSize <= len(stream); {
		if end += frameHeaderSize + int(le.Uint32(stream[end+4:])) + checksumSize; end <= len(stream) {
			ends = append(ends, end)
		}
	}
	return ends
}

// transcript is a sink that sums up what it is given.
type transcript struct{ events []string }

func (s *transcript) note(event string) error {
	s.events = append(s.events, event)
	return nil
}

func (s *transcript) begin(o offer) error            { return s.note(fmt.Sprint(o)) }
func (s *transcript) skip(l skips.List) error        { return s.note(fmt.Sprint(l)) }
func (s *transcript) mark(committed uint64) error    { return s.note(fmt.Sprint(committed)) }
func (s *transcript) record(r *journal.Record) error { return s.note(string(r.Bytes())) }

func (s *transcript) snapshot(sequence uint64, file io.Reader) error {
	text, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	return s.note(fmt.Sprint(sequence, string(text)))
}

func TestDamagedStreamPassesOnNothingFalse(t *testing.T) {
	t.Parallel()
	n := newNode(t, 5, 700).snapshot(5, 600)
	var want, whole transcript
	stream := n.stream()
	testenv.Must(t, send(t.Context(), n.Source, request{}, &want))
	if testenv.Must(t, receive(bytes.NewReader(stream), &whole)); !slices.Equal(whole.events, want.events) {
		t.Fatal("a whole stream does not give what was sent")
	}
	start := 0
	for _, end := range frameEnds(stream) {
		faults := [][]byte{stream[:start], stream[:end-1], slices.Concat(stream[:start], stream[end:])}
		for _, at := range []int{start, start + 4, start + 7, (start + end) / 2, end - 1} {
			flipped := bytes.Clone(stream)
			flipped[at] ^= 1
			faults = append(faults, flipped)
		}
		for i, fault := range faults {
			var got transcript
			_, failed := errors.AsType[linkError](receive(bytes.NewReader(fault), &got))
			if !failed || !slices.Equal(got.events, want.events[:len(got.events)]) {
				t.Fatalf("fault %d in the frame at %d was not caught", i, start)
			}
		}
		start = end
	}
}

// killPoints is a stream that lets visit see the archive as a kill would leave it, each time that the
// writer waits for a frame.
type killPoints struct {
	*bytes.Reader
	ends  []int
	visit func()
}

func (k *killPoints) Read(p []byte) (int, error) {
	if slices.Contains(k.ends, int(k.Size())-k.Len()) {
		k.visit()
	}
	return k.Reader.Read(p)
}

func TestArchiveResumesAndRestoresAfterAKillAtAnyFrame(t *testing.T) {
	t.Parallel()
	n, dir := newNode(t, 5, 400).snapshot(5, 300), absent(t)
	stream := n.stream()
	w, err := openWriter(dir)
	testenv.Must(t, err)
	defer w.close() //nolint:errcheck // Only its copies are examined.
	w.marked = func() error { return nil }
	testenv.Must(t, receive(&killPoints{bytes.NewReader(stream), frameEnds(stream), func() {
		killed := absent(t)
		testenv.Await(t, "a copy between two renames", func() bool { return os.RemoveAll(killed) == nil && os.CopyFS(killed, os.DirFS(dir)) == nil })
		restored, err := Restore(t.Context(), killed, absent(t), Target{}, nil)
		if w.at.Last == 0 {
			testenv.FailsWith(t, err, "no records yet")
		} else if testenv.Must(t, err); restored.Last != w.at.Last {
			t.Fatalf("restored to %d, but %d was durable", restored.Last, w.at.Last)
		}
		n.backup(killed)
		wantHistory(t, killed, 5, 400, 5, 300)
	}}, w))
}

func TestBrokenStreamKeepsWhatArrivedWhole(t *testing.T) {
	t.Parallel()
	n, dir := newNode(t, 1, 1000), absent(t)
	stream := n.stream()
	stream[len(stream)/2]++
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", streamType)
		_, _ = w.Write(stream)
	}))
	defer server.Close()
	at, err := Backup(t.Context(), addressOf(server), dir, BackupOptions{})
	if testenv.FailsWith(t, err, "is damaged"); at.Last == 0 || at.Last > 500 {
		t.Fatalf("it is at %+v", at)
	}
	wantHistory(t, dir, 1, at.Last)
	n.backup(dir)
	wantHistory(t, dir, 1, 1000)
}

func TestUnfinishedFirstBackupStartsAgainElsewhere(t *testing.T) {
	t.Parallel()
	dir := absent(t)
	newNode(t, 5, 50).snapshot(5).backup(dir)
	testenv.Must(t, marker{lineage: 7}.save(dir)) // As after a kill between the first commit and its marker.
	newNode(t, 60, 90).snapshot(70).backup(dir)
	wantHistory(t, dir, 70, 90, 70)
}

func TestEncodingRecordsAllocatesNothing(t *testing.T) {
	e, r := newEncoder(io.Discard), makeRecord(97)
	if got := testing.AllocsPerRun(100, func() { testenv.Must(t, errors.Join(e.record(r), e.mark(1))) }); got != 0 {
		t.Fatalf("%v allocations", got)
	}
}

// FuzzStream mends the checksums, so that what lies behind them is reached.
func FuzzStream(f *testing.F) {
	var seed bytes.Buffer
	e := newEncoder(&seed)
	testenv.Must(f, errors.Join(e.begin(offer{Start: 1}), e.snapshot(1, bytes.NewReader([]byte("state"))),
		e.record(makeRecord(1)), e.record(makeRecord(2)), e.mark(2), e.end(nil)))
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, stream []byte) {
		stream = bytes.Clone(stream)
		start, checksum := 0, uint32(0)
		for _, end := range frameEnds(stream) {
			checksum = crc32.Update(checksum, castagnoli, stream[start:end-checksumSize])
			le.PutUint32(stream[end-checksumSize:], checksum)
			start = end
		}
		err := receive(bytes.NewReader(stream), &boundsCheck{t: t, stream: stream})
		if _, ok := errors.AsType[linkError](err); err != nil && !ok {
			t.Fatalf("unexpected error: %v", err)
		}
	})
}

// boundsCheck is a sink that requires each record to be possible, and to come from the stream.
type boundsCheck struct {
	transcript
	t      *testing.T
	stream []byte
}

func (c *boundsCheck) record(r *journal.Record) error {
	if len(c.events) == 0 || r.Size < journal.RecordHeaderSize || r.Size > journal.MaxRecordSize || !bytes.Contains(c.stream, r.Bytes()) {
		c.t.Fatalf("a record of %d bytes came before the offer, or from nowhere", r.Size)
	}
	return nil
}

// interfering is a transcript that does something once it has the offer.
type interfering struct {
	transcript
	do func() error
}

func (s *interfering) begin(o offer) error { return errors.Join(s.transcript.begin(o), s.do()) }

func TestTheOfferedSnapshotIsSentEvenIfTheNodeThenRemovesIt(t *testing.T) {
	t.Parallel()
	n := newNode(t, 5, 20).snapshot(5, 10)
	var want transcript
	testenv.Must(t, send(t.Context(), n.Source, request{}, &want))
	got := interfering{do: func() error { return os.Remove(snapshot.In(n.Dir).Path(5)) }}
	if testenv.Must(t, send(t.Context(), n.Source, request{}, &got)); !slices.Equal(got.events, want.events) {
		t.Error("the stream is not what it would have been")
	}
}
