package ring

import "slices"

// Group is a set of consumers that others can be wired after.
type Group[T any] struct {
	ring    *graph[T]
	cursors []*cursor // None stands for the producer.
}

// Handle adds handlers that take events, side by side, straight from the producer.
func (r *graph[T]) Handle(handlers ...*Handler[T]) Group[T] {
	return Group[T]{ring: r}.Then(handlers...)
}

// Poller adds a consumer that takes events straight from the producer. See [Group.Poller].
func (r *graph[T]) Poller(w Waiter) *Poller[T] { return Group[T]{ring: r}.Poller(w) }

// Reader adds a reader that takes events straight from the producer. See [Group.Reader].
func (r *graph[T]) Reader() *Reader[T] { return Group[T]{ring: r}.Reader() }

// Then adds handlers that take each event, side by side, once all of g are done with it.
func (g Group[T]) Then(handlers ...*Handler[T]) Group[T] {
	if len(handlers) == 0 {
		panic("ring: a group needs at least one handler")
	}
	added := Group[T]{ring: g.ring}
	for _, h := range handlers {
		run := newRunner(g, h)
		g.ring.handlers = append(g.ring.handlers, run)
		added.cursors = append(added.cursors, run.poller.done)
	}
	return added
}

// And returns the consumers of both groups, to wire something after all of them.
func (g Group[T]) And(other Group[T]) Group[T] {
	if g.ring != other.ring {
		panic("ring: the groups belong to different rings")
	}
	return Group[T]{g.ring, slices.Concat(g.cursors, other.cursors)}
}

// Poller adds a consumer that takes each event once all of g are done with it. If its
// goroutine parks, w is the Waiter that it parks in, and the ring wakes it. Otherwise w may
// be nil.
func (g Group[T]) Poller(w Waiter) *Poller[T] {
	r := g.ring
	r.mustBeWiring()
	done := new(cursor)
	r.consumers = append(r.consumers, done)
	r.everyone.add(w)
	if len(g.cursors) == 0 {
		r.published.sleepers.add(w)
	}
	for _, c := range g.cursors {
		c.followed = true
		c.sleepers.add(w)
	}
	p := &Poller[T]{Group: Group[T]{r, []*cursor{done}}, upstream: g.cursors, done: done}
	r.pollers = append(r.pollers, p)
	return p
}
