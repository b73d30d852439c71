package journal

import (
	"path/filepath"
	"testing"
)

func TestRecordsSurviveRollsAndRestarts(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "parents", "are", "made")
	var last uint64
	for _, size := range []int64{minSegmentSize, 3 << 20, minSegmentSize + 1, 0, 0} {
		l := reopen(t, dir, Options{SegmentSize: size}, last)
		commit(t, l, 40, 3)
		commit(t, l, 6, 1<<20)
		last = l.Last()
		if got := countRecords(t, dir); got != last || len(l.Notices()) > 0 {
			t.Fatalf("Read saw %d of %d records; notices %q", got, last, l.Notices())
		}
		must(t, l.Close())
	}
}
