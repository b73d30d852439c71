package affinity

import (
	"cmp"
	"slices"
)

// Placement is a pair of CPUs at one distance from each other.
type Placement struct {
	// Name is "one CPU", "siblings", "one L3", "across L3s" or "across sockets".
	Name string
	// A and B are the CPUs. They are equal for "one CPU".
	A, B int
}

var placementNames = [...]string{"one CPU", "siblings", "one L3", "across L3s", "across sockets"}

// Placements returns one pair of allowed CPUs for each distance that the machine has, nearest
// first, for measuring hand-offs between threads. It prefers performance cores, then isolated CPUs,
// then those off CPU 0's core.
func (t *Topology) Placements() []Placement {
	var found [len(placementNames)]Placement
	cpus := t.quietestFirst()
	for i, b := range cpus {
		for _, a := range cpus[:i+1] {
			if d := distance(a, b); found[d].Name == "" {
				found[d] = Placement{placementNames[d], min(a.ID, b.ID), max(a.ID, b.ID)}
			}
		}
	}
	return slices.DeleteFunc(found[:], func(p Placement) bool { return p.Name == "" })
}

func (t *Topology) quietestFirst() []CPU {
	cpus := slices.DeleteFunc(slices.Clone(t.CPUs), func(c CPU) bool { return !t.Allowed.Contains(c.ID) })
	slices.SortStableFunc(cpus, func(a, b CPU) int {
		return cmp.Or(
			penalty(a.Efficiency)-penalty(b.Efficiency),
			penalty(!t.Isolated.Contains(a.ID))-penalty(!t.Isolated.Contains(b.ID)),
			penalty(a.Core == t.CPUs[0].Core)-penalty(b.Core == t.CPUs[0].Core),
		)
	})
	return cpus
}

// distance returns an index into placementNames.
func distance(a, b CPU) int {
	switch {
	case a.ID == b.ID:
		return 0
	case a.Core == b.Core:
		return 1
	case a.Socket != b.Socket:
		return 4
	case a.L3 != b.L3:
		return 3
	default:
		return 2
	}
}
