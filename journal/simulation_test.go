package journal

import (
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/spindle/spindle/internal/disk"
	"github.com/spindle/spindle/internal/simdisk"
)

const simulatedDir = "/var/lib/node"

func simulated(d disk.Disk, seed uint64) environment {
	random := rand.New(rand.NewPCG(seed, 1))
	return environment{disk: d, random: func() uint64 { return random.Uint64() | 1 }, inline: true}
}

func fromEnvironment(t *testing.T, name string, fallback uint64) uint64 {
	t.Helper()
	text := os.Getenv(name)
	if text == "" {
		return fallback
	}
	n, err := strconv.ParseUint(text, 10, 64)
	must(t, err)
	return n
}

// tally counts what a simulation has met.
type tally struct {
	crashes, failedFlushes, fullDisks, cuts, rotRefused, rotCut uint64
}

func TestSimulatedCrashes(t *testing.T) {
	points := uint64(4000)
	if testing.Short() {
		points = 500
	}
	points = fromEnvironment(t, "SPINDLE_CRASH_POINTS", points)
	seed := fromEnvironment(t, "SPINDLE_SEED", rand.Uint64()>>1)
	t.Logf("SPINDLE_SEED=%d", seed)
	var met tally
	for ; met.crashes < points; seed++ {
		newWorld(t, seed, &met).run()
	}
	t.Logf("%+v", met)
	if points >= 4000 && min(met.failedFlushes, met.fullDisks, met.cuts, met.rotRefused, met.rotCut) == 0 {
		t.Error("some kind of fault never struck")
	}
}

func TestSimulationRepeats(t *testing.T) {
	var met [2]tally
	var stats [2]simdisk.Stats
	for i := range met {
		w := newWorld(t, 7, &met[i])
		w.run()
		stats[i] = w.disk.Stats()
	}
	if met[0] != met[1] || stats[0] != stats[1] {
		t.Errorf("one seed gave two histories: %+v, %+v", met, stats)
	}
}

// world is one data directory, through many runs that end badly.
type world struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	disk   *simdisk.Disk
	env    environment
	met    *tally

	tag      uint64   // Of the latest batch.
	promised []uint64 // The tag of each record that was acknowledged or replayed.
	doubtful []uint64 // The same for a batch whose Commit failed.
	rotten   bool     // A bit has flipped.
	excused  bool     // That may cost records, at the next start that succeeds.
}

func newWorld(t *testing.T, seed uint64, met *tally) *world {
	kinds := []disk.Traits{{Alignment: 512}, {Alignment: 4096}, {Alignment: 16 << 10}, {Shortfall: "no O_DIRECT"}}
	d := simdisk.New(seed, kinds[seed%uint64(len(kinds))])
	return &world{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 2)), disk: d, env: simulated(d, seed), met: met}
}

func (w *world) require(ok bool, what string, err error) {
	w.t.Helper()
	if !ok {
		w.t.Fatalf("SPINDLE_SEED=%d: %s (error: %v)", w.seed, what, err)
	}
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) run() {
	for range 1 + w.random.IntN(20) {
		w.arm()
		if refused := w.live(); refused {
			return
		}
		if w.oneIn(3) {
			w.disk.Restart()
		} else {
			w.disk.PowerCycle()
		}
		if !w.rotten && w.oneIn(12) {
			w.rot()
		}
	}
	w.heal()
}

func (w *world) arm() {
	w.disk.CrashAt(1 + w.random.IntN(16<<w.random.IntN(3)))
	if w.oneIn(6) {
		w.disk.FailFlushAt(1 + w.random.IntN(30))
	}
	w.disk.SetFree(-1)
	if w.oneIn(5) {
		w.disk.SetFree(w.random.Int64N(3) * w.random.Int64N(minSegmentSize))
	}
}

// live is one run of the process. It reports whether the journal was refused because of rot.
func (w *world) live() (refused bool) {
	l, err := w.start()
	if err == nil {
		err = w.write(l, 1+w.random.IntN(60))
		err = errors.Join(err, l.Close())
	}
	switch {
	case errors.Is(err, simdisk.ErrCrashed):
		w.met.crashes++
	case errors.Is(err, syscall.EIO):
		w.met.failedFlushes++
	case disk.IsFull(err):
		w.require(len(w.promised) == 0, "a full disk prevented a restart", err)
	case err != nil:
		w.require(w.rotten, "a journal without rot was refused", err)
		wantError(w.t, err, simulatedDir)
		w.met.rotRefused++
		return true
	}
	return false
}

// start opens the log, and holds what it replays against what was promised.
func (w *world) start() (*Log, error) {
	var c checker
	l, err := open(w.env, simulatedDir, small, func(r *Record) error {
		err := c.visit(r)
		w.require(err == nil, "replay gave a record that was never written", err)
		return nil
	})
	possible := slices.Concat(w.promised, w.doubtful)
	w.require(len(c.tags) <= len(possible) && slices.Equal(c.tags, possible[:len(c.tags)]), "replay changed history", err)
	if len(c.tags) > len(w.promised) {
		w.require(len(c.tags) == len(possible), "replay gave part of a batch", err)
		w.promised, w.doubtful = possible, nil
	}
	if err != nil {
		return nil, err
	}
	if len(c.tags) < len(w.promised) {
		w.require(w.excused, "acknowledged records were lost", nil)
		w.require(len(l.Notices()) > 0, "rot cost records and was not reported", nil)
		w.met.rotCut++
	}
	w.met.cuts += uint64(len(l.Notices()))
	w.require(l.Last() == uint64(len(c.tags)), "Last differs from what was replayed", nil)
	w.promised, w.doubtful, w.excused = c.tags, nil, false
	return l, nil
}

func (w *world) write(l *Log, batches int) error {
	b := l.NewBatch()
	for range batches {
		w.tag++
		fill(l, b, 1+w.random.IntN(1<<w.random.IntN(9)), w.tag)
		w.doubtful = slices.Repeat([]uint64{w.tag}, b.Len())
		err := l.Commit(b, 1, l.Last())
		if errors.Is(err, ErrFull) {
			w.met.fullDisks++
			if w.oneIn(2) {
				w.doubtful = nil
				return nil
			}
			w.disk.SetFree(-1)
			err = l.Commit(b, 1, l.Last())
		}
		if err != nil {
			w.require(errors.Is(l.Commit(b, 1, l.Last()), err), "a failed Commit did not poison the log", err)
			return err
		}
		w.promised, w.doubtful = append(w.promised, w.doubtful...), nil
	}
	return nil
}

// rot flips a bit: in the identity, anywhere in a segment, or in the newest bytes of the log.
func (w *world) rot() {
	s, err := newStore(w.disk, simulatedDir)
	must(w.t, err)
	indexes, err := s.list(segmentSuffix)
	must(w.t, err)
	if len(indexes) == 0 {
		return
	}
	path := s.segmentPath(indexes[w.random.IntN(len(indexes))])
	if w.oneIn(10) {
		path = s.identityPath
	}
	offset := w.random.IntN(len(w.contents(path)))
	if w.oneIn(2) {
		path = s.segmentPath(indexes[max(0, len(indexes)-2)])
		data := w.contents(path)
		for offset = len(data) - 1; data[offset] == 0; {
			offset--
		}
	}
	must(w.t, w.disk.FlipBit(path, int64(offset), w.random.UintN(8)))
	w.rotten, w.excused = true, true
}

func (w *world) contents(path string) []byte {
	h, err := w.disk.Open(path, 0)
	must(w.t, err)
	defer w.disk.Close(h)
	data := make([]byte, minSegmentSize)
	n, err := w.disk.ReadAt(h, data, 0)
	must(w.t, err)
	return data[:n]
}

// heal ends the faults and requires progress.
func (w *world) heal() {
	w.disk.SetFree(-1)
	l, err := w.start()
	if err != nil {
		w.require(w.rotten, "a journal without rot was refused", err)
		w.met.rotRefused++
		return
	}
	err = errors.Join(w.write(l, 10), l.Close())
	w.require(err == nil && w.disk.Stats().Handles == 0, "a healthy run failed or left files open", err)
	w.disk.PowerCycle()
	var c checker
	_, err = readFrom(w.disk, simulatedDir, 0, c.visit)
	w.require(err == nil && slices.Equal(c.tags, w.promised), "Read differs from what was acknowledged", err)
}
