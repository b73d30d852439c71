package archive

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spindle/spindle/internal/journal"
	"github.com/spindle/spindle/internal/journal/skips"
	"github.com/spindle/spindle/internal/testenv"
)

// A node and its backup may be of different releases, so these bytes never change. They were made
// with Python, from the layout in the manual.
const releasedStream = "" +
	"0100000038000000070000000000000005000000000000000600000000000000fe55bd22d9475bdebec3c49d274b87f5" + // offer
	"a264b12865f4c45b03120992e726f659e8abb6e6" +
	"070000004e0000007370696e646c652d736b697070656420310a36203566306339613762653164323463333320313937" + // skips
	"302d30312d30315430303a30303a30305a20616e610a6372633332632033663432636462620a7cf2b8b7" +
	"030000000800000005000000000000008011010d" + // snapshot
	"0400000005000000737461746537ba3b7f" + // piece
	"04000000000000006bc4d7cb" + // end of the file
	"020000003800000033000000020001000600000000000000e80300000000000003000000000000000400000000000000" + // records
	"090000000000000061626300000000007137995d" +
	"050000000800000006000000000000002e25b00d" + // mark
	"060000000000000085f26877" // end

// sendReleased gives a sink what releasedStream holds.
func sendReleased(t *testing.T, to sink) {
	r := recordAt(append(make([]byte, journal.RecordHeaderSize, journal.MaxRecordSize), "abc"...))
	*r = journal.Record{Size: journal.RecordHeaderSize + 3, Type: 2, Version: 1, Sequence: 6, TimeNs: 1000, Session: 3, Number: 4, Client: 9}
	testenv.Must(t,
		to.begin(offer{Lineage: 7, Start: 5, Committed: 6, Overlap: sha256.Sum256([]byte("overlap"))}),
		to.skip(skips.List{{Input: skips.Input{Sequence: 6, Mark: "5f0c9a7be1d24c33"}, Time: time.Unix(0, 0).UTC(), Operator: "ana"}}),
		to.snapshot(5, strings.NewReader("state")),
		to.record(r),
		to.mark(6),
	)
}

func TestTheStreamIsSentAsReleased(t *testing.T) {
	var stream bytes.Buffer
	e := newEncoder(&stream)
	sendReleased(t, e)
	if testenv.Must(t, e.end(nil)); hex.EncodeToString(stream.Bytes()) != releasedStream {
		t.Errorf("the stream is %x", stream.Bytes())
	}
	if streamType != "application/vnd.spindle.backup.1" {
		t.Errorf("a released backup refuses a stream of the type %q", streamType)
	}
}

func TestAReleasedStreamIsRead(t *testing.T) {
	var got, want transcript
	sendReleased(t, &want)
	if testenv.Must(t, receive(hex.NewDecoder(strings.NewReader(releasedStream)), &got)); !slices.Equal(got.events, want.events) {
		t.Errorf("it holds %q, want %q", got.events, want.events)
	}
}
