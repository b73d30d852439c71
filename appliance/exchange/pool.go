package exchange

// ref is the place of an item in a pool. Unlike a pointer, it gives the collector nothing to scan.
type ref uint32

const none ref = 0

// pool holds items and reuses their places. A pointer from at is valid until the next take.
type pool[T order | book] struct {
	items []T
	free  []ref
}

func newPool[T order | book](expected int) pool[T] {
	return pool[T]{items: make([]T, 1, 1+expected), free: make([]ref, 0, expected)}
}

func (p *pool[T]) at(r ref) *T { return &p.items[r] }

// take returns a place, which holds whatever was last put there.
func (p *pool[T]) take() ref {
	if last := len(p.free) - 1; last >= 0 {
		r := p.free[last]
		p.free = p.free[:last]
		return r
	}
	var item T
	if p.items = append(p.items, item); cap(p.free) < cap(p.items)-1 {
		p.free = make([]ref, 0, cap(p.items)) // So that put never allocates.
	}
	return ref(len(p.items) - 1)
}

func (p *pool[T]) put(r ref) { p.free = append(p.free, r) }
