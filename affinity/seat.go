package affinity

import "slices"

// seat is a core that can take one thread.
type seat struct {
	CPU            // Where the thread would be pinned.
	core    CPUSet // That CPU and its siblings.
	busy    CPUSet // The siblings that are not ours to keep idle.
	noisyL2 bool   // Whether the L2 is shared with a CPU that is not ours.
}

// seats returns a seat for each core that has a CPU in pool.
func (p *planner) seats(pool CPUSet) []seat {
	noisyL2 := map[int]bool{}
	for _, c := range p.machine.CPUs {
		noisyL2[c.L2] = noisyL2[c.L2] || !pool.Contains(c.ID)
	}
	var seats []seat
	for _, cpus := range groupBy(p.machine.CPUs, func(c CPU) int { return c.Core }) {
		if i := slices.IndexFunc(cpus, func(c CPU) bool { return pool.Contains(c.ID) }); i >= 0 {
			core := setOf(cpus)
			seats = append(seats, seat{cpus[i], core, core.Difference(pool), noisyL2[cpus[i].L2]})
		}
	}
	return seats
}

// shaped drops the seats that the request's Compact and WholeL2 rule out.
func (p *planner) shaped(seats []seat, n, nicNode int) []seat {
	if !p.request.Granted.empty() {
		return seats
	}
	if quiet := slices.DeleteFunc(slices.Clone(seats), func(s seat) bool { return s.noisyL2 }); p.request.WholeL2 && len(quiet) > 0 {
		seats = quiet
	}
	if !p.request.Compact {
		return seats
	}
	home := slices.MinFunc(groupBy(seats, seat.domain), func(a, b []seat) int {
		return slices.Compare(cost(cheapest(a, n, nicNode, false), nicNode), cost(cheapest(b, n, nicNode, false), nicNode))
	})
	if len(home) == 1 {
		return seats
	}
	return home
}

// choose returns up to n seats, the best first. It chooses again among what its choice reserves
// until that settles, so that a machine which isolates just those CPUs arrives at the same seats.
func (p *planner) choose(seats []seat, n, nicNode int) []seat {
	for {
		chosen := cheapest(seats, n, nicNode, !p.request.Granted.empty())
		reserved := p.reserve(chosen)
		left := slices.DeleteFunc(slices.Clone(seats), func(s seat) bool { return !reserved.Contains(s.ID) })
		if len(left) == len(seats) {
			return chosen
		}
		seats = left
	}
}

// reserve returns the CPUs to isolate: our part of each seat's core, and its L2 cluster if all of
// that is ours.
func (p *planner) reserve(seats []seat) CPUSet {
	var cpus CPUSet
	for _, s := range seats {
		cpus = cpus.Union(s.core.Difference(s.busy))
		if !s.noisyL2 {
			cpus = cpus.Union(p.machine.where(func(c CPU) bool { return c.L2 == s.L2 }))
		}
	}
	return cpus
}

// cheapest tries each domain as the pipeline's home.
func cheapest(seats []seat, n, nicNode int, spanSockets bool) []seat {
	var best []seat
	var bestCost []int
	for _, group := range groupBy(seats, seat.domain) {
		chosen := nearest(seats, group[0].domain(), n, spanSockets)
		if c := cost(chosen, nicNode); best == nil || slices.Compare(c, bestCost) < 0 {
			best, bestCost = chosen, c
		}
	}
	return bestFirst(best, nicNode)
}

// bestFirst puts first the fastest seats, and of those the ones with most neighbours in their L3.
func bestFirst(chosen []seat, nicNode int) []seat {
	inL3 := map[int]int{}
	for _, s := range chosen {
		inL3[s.L3]++
	}
	return sortedBy(chosen, func(s seat) []int {
		return []int{penalty(!s.busy.empty()), penalty(s.Efficiency), -inL3[s.L3], penalty(s.Node != nicNode), s.ID}
	})
}

func sortedBy(seats []seat, drawbacks func(seat) []int) []seat {
	return slices.SortedStableFunc(slices.Values(seats), func(a, b seat) int {
		return slices.Compare(drawbacks(a), drawbacks(b))
	})
}

// nearest returns up to n seats in or around home. Fusing costs less than a hand-off between
// sockets, so it leaves home's socket only when asked to, or when that has but one seat.
func nearest(seats []seat, home domain, n int, spanSockets bool) []seat {
	near := slices.DeleteFunc(slices.Clone(seats), func(s seat) bool { return s.Socket != home.socket })
	if len(near) < n && (spanSockets || len(near) == 1) {
		near = seats
	}
	near = sortedBy(near, func(s seat) []int {
		return []int{
			penalty(s.Socket != home.socket),
			penalty(!s.busy.empty()),
			penalty(s.Efficiency),
			penalty(s.L3 != home.l3),
			penalty(s.Node != home.node),
			penalty(s.noisyL2),
		}
	})
	return near[:min(n, len(near))]
}

// cost lists what is wrong with a choice of seats, the weightiest fault first.
func cost(chosen []seat, nicNode int) []int {
	var yielding, slow, offNode, noisy int
	for _, s := range chosen {
		yielding += penalty(!s.busy.empty())
		slow += penalty(s.Efficiency)
		offNode += penalty(s.Node != nicNode)
		noisy += penalty(s.noisyL2)
	}
	return []int{
		penalty(offNode == len(chosen)),
		len(groupBy(chosen, func(s seat) int { return s.Socket })),
		-len(chosen),
		yielding,
		slow,
		len(groupBy(chosen, func(s seat) int { return s.L3 })),
		offNode,
		len(groupBy(chosen, func(s seat) int { return s.Node })),
		noisy,
	}
}
