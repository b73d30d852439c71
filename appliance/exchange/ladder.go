package exchange

import (
	"iter"
	"slices"

	"github.com/spindle/spindle/internal/arena"
)

// level finds the queue of orders at one price.
type level struct {
	rank  int64
	queue arena.Ref
}

// rungSize is the most levels in a rung.
const rungSize = 32

// rung is a run of levels in ascending rank. It is never empty, and has room for rungSize.
type rung []level

// ladder is one side of a book: its levels in ascending rank, so that the best, where most orders
// come and go, is last. Cutting it into rungs keeps an insertion far from the best cheap too.
type ladder struct{ rungs []rung }

// expectedRungs is the room that a ladder starts with.
const expectedRungs = 32

// spareRungs are the rungs that no ladder uses. Their number doubles when they run out.
type spareRungs struct {
	free []rung
	made int
}

func (s *spareRungs) grow(count int) {
	s.made += count
	s.free = slices.Grow(s.free, s.made)
	for levels := range slices.Chunk(make(rung, count*rungSize), rungSize) {
		s.free = append(s.free, levels[:0])
	}
}

func (s *spareRungs) take() rung {
	if len(s.free) == 0 {
		s.grow(s.made)
	}
	r := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	return r
}

func (l *ladder) empty() bool { return len(l.rungs) == 0 }

func (l *ladder) best() *level {
	top := l.rungs[len(l.rungs)-1]
	return &top[len(top)-1]
}

// search returns the rung where a rank belongs, and the place of its first level that is not lower.
func (l *ladder) search(rank int64) (r, i int) {
	if r = len(l.rungs) - 1; l.rungs[r][0].rank > rank {
		for low := 0; low < r; {
			if middle := (low + r + 1) / 2; l.rungs[middle][0].rank <= rank {
				low = middle
			} else {
				r = middle - 1
			}
		}
	}
	levels := l.rungs[r]
	for i = len(levels); i > 0 && levels[i-1].rank >= rank; {
		i--
	}
	return r, i
}

// downFrom yields the queues of the levels up to a rank, the best first.
func (l *ladder) downFrom(rank int64) iter.Seq[arena.Ref] {
	return func(yield func(arena.Ref) bool) {
		if l.empty() {
			return
		}
		for r, _ := l.search(rank); r >= 0; r-- {
			for _, level := range slices.Backward(l.rungs[r]) {
				if level.rank <= rank && !yield(level.queue) {
					return
				}
			}
		}
	}
}

// level returns the level of a rank, and adds one without a queue if there is none. The pointer is valid
// until the ladder changes.
func (l *ladder) level(rank int64, spare *spareRungs) *level {
	if l.empty() {
		l.rungs = append(slices.Grow(l.rungs, expectedRungs), append(spare.take(), level{rank: rank}))
		return l.best()
	}
	r, i := l.search(rank)
	if i < len(l.rungs[r]) && l.rungs[r][i].rank == rank {
		return &l.rungs[r][i]
	}
	if full := l.rungs[r]; len(full) == rungSize {
		l.rungs[r] = full[:rungSize/2]
		l.rungs = slices.Insert(l.rungs, r+1, append(spare.take(), full[rungSize/2:]...))
		r, i = l.search(rank)
	}
	l.rungs[r] = slices.Insert(l.rungs[r], i, level{rank: rank})
	return &l.rungs[r][i]
}

// remove takes out a level that is present.
func (l *ladder) remove(rank int64, spare *spareRungs) {
	r, i := l.search(rank)
	if l.rungs[r] = slices.Delete(l.rungs[r], i, i+1); len(l.rungs[r]) == 0 {
		spare.free = append(spare.free, l.rungs[r])
		l.rungs = slices.Delete(l.rungs, r, r+1)
	}
}
