package gateway

import (
	"fmt"
	"slices"
	"time"

	"github.com/quickfixgo/enum"

	"github.com/spindle/spindle/examples/venue/internal/store"
)

// maxWaiting is the most requests that a trader may have waiting for one shard, besides cancels.
const maxWaiting = 1 << 14

// link is one trader's standing at one shard. The desk's lock guards it.
type link struct {
	desk  *desk
	shard *shard
	key   store.Key     // Of its position.
	wake  chan struct{} // There may be something to send.
	// following is closed once position.next is set for this run. Nothing is sent before.
	following chan struct{}

	position
	queue  []*request // By number, from the oldest that is not settled.
	unsent []*request // Those that the present client.Session has not been given.
	moved  time.Time  // When the queue last gained a new head.
}

type position struct {
	lineage uint64
	next    uint64 // The first place in the feed that has not been reported, or 0.
	session string // The place of the session with the engine, or empty.
	first   uint64 // The number in it of the queue's head.
}

func (p *position) Fields(c *store.Coder) {
	store.Number(c, &p.lineage)
	store.Number(c, &p.next)
	store.Number(c, &p.first)
	c.Text(&p.session)
}

func loadLink(d *desk, s *shard) *link {
	l := &link{
		desk: d, shard: s, key: d.under(store.Link).Text(s.Name), wake: make(chan struct{}, 1), following: make(chan struct{}),
		position: position{first: 1}, moved: time.Now(),
	}
	stored := d.gateway.store
	stored.Load(l.key, &l.position)
	for _, value := range stored.Under(l.requests()) {
		r := &request{number: l.first + uint64(len(l.queue))}
		stored.Read(value, r)
		if l.queue = append(l.queue, r); !r.settled {
			d.orders[r.id].pending = append(d.orders[r.id].pending, r)
		}
	}
	return l
}

func (l *link) requests() store.Key { return l.desk.under(store.Request).Text(l.shard.Name) }

func (l *link) save(b *store.Batch) { b.Put(l.key, &l.position) }

// change makes a step that has no report.
func (l *link) change(alter func(*store.Batch)) {
	b := l.desk.gateway.store.Batch()
	alter(b)
	l.save(b)
	b.Apply()
}

func ring(bell chan struct{}) {
	select {
	case bell <- struct{}{}:
	default:
	}
}

// checkRoom refuses a request that would wait too long. One that could trade is stale by then.
func (l *link) checkRoom(couldTrade bool) *refusal {
	switch {
	case len(l.queue) >= maxWaiting:
		return refuse(enum.OrdRejReason_ORDER_EXCEEDS_LIMIT, fmt.Sprintf("%d of your requests are waiting: send more when they are answered", maxWaiting))
	case couldTrade && (l.shard.lost.Load() || len(l.queue) > 0 && time.Since(l.moved) > l.desk.gateway.patience):
		return refuse(enum.OrdRejReason_EXCHANGE_CLOSED, "the engine for this Symbol does not answer: try again later")
	}
	return nil
}

// enqueue adds a request. The caller applies b before it lets go of the desk's lock.
func (l *link) enqueue(b *store.Batch, o *order, r *request) {
	if len(l.queue) == 0 {
		l.moved = time.Now()
	}
	r.id, r.number = o.id, l.first+uint64(len(l.queue))
	l.queue, l.unsent, o.pending = append(l.queue, r), append(l.unsent, r), append(o.pending, r)
	b.Put(l.requests().Number(r.number), r)
	if r.kind == place {
		l.desk.save(b, o)
	}
	ring(l.wake)
}

// settle keeps a request for as long as one before it is not settled, since a session has no gaps.
func (l *link) settle(b *store.Batch, o *order, r *request) {
	o.pending = slices.DeleteFunc(o.pending, func(p *request) bool { return p == r })
	if r.settled = true; r != l.queue[0] {
		b.Put(l.requests().Number(r.number), r)
		return
	}
	for len(l.queue) > 0 && l.queue[0].settled {
		b.Delete(l.requests().Number(l.first))
		l.queue, l.first = l.queue[1:], l.first+1
	}
	if l.moved = time.Now(); len(l.unsent) > 0 {
		ring(l.wake)
	}
}

// unsettled returns the request with a number, or nil.
func (l *link) unsettled(number uint64) *request {
	if at := number - l.first; at < uint64(len(l.queue)) && !l.queue[at].settled {
		return l.queue[at]
	}
	return nil
}

// renumber moves the requests that are not settled to a new session.
func (l *link) renumber(session []byte) {
	l.change(func(b *store.Batch) {
		b.DeleteRange(l.requests(), l.requests().End())
		l.queue = slices.DeleteFunc(l.queue, func(r *request) bool { return r.settled })
		l.session, l.first, l.unsent = string(session), 1, slices.Clone(l.queue)
		for i, r := range l.queue {
			r.number = l.first + uint64(i)
			b.Put(l.requests().Number(r.number), r)
		}
	})
}

// reached says that the desk has been given all before a place in the feed.
func (l *link) reached(lineage, place uint64) {
	l.change(func(*store.Batch) {
		if l.lineage != lineage { // The link needed nothing of the other.
			l.lineage, l.next, l.session = lineage, 0, ""
		}
		l.next = max(l.next, place)
	})
	select {
	case <-l.following:
	default:
		close(l.following)
	}
}
