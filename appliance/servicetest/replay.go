package servicetest

import (
	"fmt"
	"maps"
	"slices"
)

// Histories of up to shortHistory steps have their state looked at after each. Longer ones have it at samplePoints.
const (
	shortHistory = 128
	samplePoints = 32
)

// points are the steps after which the state is looked at.
type points map[int]bool

// spread adds the steps from first to last, or an even sample with both ends.
func (p points) spread(first, last int) {
	count := last - first + 1
	if count > shortHistory {
		count = samplePoints
	}
	for i := range count {
		p[first+i*(last-first)/max(count-1, 1)] = true
	}
}

func (p points) sorted() []int { return slices.Sorted(maps.Keys(p)) }

// trace is what one instance made of the steps.
type trace struct {
	outputs []output
	states  map[int]state
}

// fault is what Check reports.
type fault struct {
	at        int    // The first step that differs.
	inState   bool   // If so, the difference may have come about at any step since the point before.
	problem   string // What is wrong, to be followed by the step.
	want, got string // Either may be empty.
	cure      string
}

// because gives a difference its meaning.
func (f *fault) because(problem, cure string) *fault {
	if f != nil {
		f.problem, f.cure = problem, cure
	}
	return f
}

func earlier(a, b *fault) *fault {
	if a == nil || b != nil && b.at < a.at {
		return b
	}
	return a
}

// replayer runs new instances through the steps of a Kit.
type replayer struct {
	*Kit
	steps  []step
	points points
	want   trace
}

// variation is how one replay departs from the first.
type variation struct {
	from      int                                            // The first step to apply.
	skip      func(at int) bool                              // Leaves out steps.
	after     func(at int, in *instance) (*instance, *fault) // Runs after each step, and may replace the instance.
	stateless bool                                           // Looks at the state only after the last step.
}

// fresh panics, because the same call has succeeded before.
func (r *replayer) fresh() *instance {
	in, err := newInstance(r.newService)
	if err != nil {
		panic(fmt.Sprintf("servicetest: a second instance of the service cannot be made: %v", err))
	}
	return in
}

// record returns what a new instance does. The fault is an error of its own, such as a panic.
func (r *replayer) record(skip func(at int) bool) (trace, *fault) {
	in, t := r.fresh(), trace{make([]output, len(r.steps)), map[int]state{}}
	for at := range r.steps {
		if skip == nil || !skip(at) {
			t.outputs[at] = in.apply(&r.steps[at])
		}
		err := t.outputs[at].err
		if err == nil && r.points[at] {
			t.states[at] = in.state()
			err = t.states[at].err
		}
		if err != nil {
			return t, &fault{at: at, problem: "the service fails in a replay", got: describeError(err)}
		}
	}
	return t, nil
}

// follow returns the first difference between an instance and a trace.
func (r *replayer) follow(in *instance, want *trace, v variation) *fault {
	for at := v.from; at < len(r.steps); at++ {
		if v.skip == nil || !v.skip(at) {
			got := in.apply(&r.steps[at])
			if unasked := r.steps[at].query && want.outputs[at].reply == nil; !unasked {
				if f := r.compareOutputs(at, &want.outputs[at], &got); f != nil {
					return f
				}
			}
		}
		if v.after != nil {
			var f *fault
			if in, f = v.after(at, in); f != nil {
				return f
			}
		}
		if !v.stateless || at == len(r.steps)-1 {
			if f := r.compareStates(at, want, in); f != nil {
				return f
			}
		}
	}
	return nil
}

func (r *replayer) compareOutputs(at int, want, got *output) *fault {
	if got.equal(want) {
		return nil
	}
	return &fault{at: at, want: r.live.describeOutput(&r.steps[at], want, got), got: r.live.describeOutput(&r.steps[at], got, want)}
}

func (r *replayer) compareStates(at int, t *trace, in *instance) *fault {
	want, isPoint := t.states[at]
	if !isPoint {
		return nil
	}
	got := in.state()
	if got.equal(&want) {
		return nil
	}
	return &fault{at: at, inState: true, want: r.live.describeState(&want, &got), got: r.live.describeState(&got, &want)}
}
