package gateway

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/spindle/spindle/examples/venue/internal/acceptor"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/store"
	"github.com/spindle/spindle/netpath/client"
)

const (
	inboxSize = 1 << 15     // How far a desk may fall behind before the feeds wait for it.
	stallTime = time.Second // How long they wait for one step before its trader is dropped.
)

// desk holds one trader's orders. Each step changes them and the store together, under its lock.
type desk struct {
	config.Trader
	gateway *gateway
	key     *client.Key
	session *acceptor.Session
	links   map[*shard]*link
	// inbox has what the shards say, in order. A trader's slow socket holds up only their own.
	inbox chan func()

	mu       sync.Mutex
	standing standing
	orders   map[int64]*order  // Those that are open, or have requests pending.
	named    map[string]*order // The same, by their present ClOrdID.
}

type standing struct{ cancelOnDisconnect bool } // The trader is logged on, and wants that.

func (s *standing) Fields(c *store.Coder) { c.Flag(&s.cancelOnDisconnect) }

func loadDesk(g *gateway, t config.Trader, session *acceptor.Session) (_ *desk, err error) {
	d := &desk{
		Trader: t, gateway: g, session: session, links: map[*shard]*link{}, inbox: make(chan func(), inboxSize),
		orders: map[int64]*order{}, named: map[string]*order{},
	}
	if t.Key != "" {
		if d.key, err = client.LoadKey(t.Key); err != nil {
			return nil, err
		}
	}
	g.store.Load(d.under(store.Desk), &d.standing)
	for _, value := range g.store.Under(d.under(store.Order)) {
		o := new(order)
		g.store.Read(value, o)
		if o.instrument = g.instruments[o.symbol]; o.instrument == nil || o.instrument.tick != o.tick || o.instrument.Shard != o.shard {
			return nil, fmt.Errorf("%s has open orders with the tick %s on shard %s: keep its entry so until they are cancelled", o.symbol, o.tick, o.shard)
		}
		d.orders[o.id], d.named[o.name] = o, o
	}
	for _, s := range g.shards {
		d.links[s] = loadLink(d, s)
	}
	return d, nil
}

func (d *desk) under(kind byte) store.Key { return store.Key{kind}.Number(uint64(d.Client)) }

func (d *desk) linkOf(o *order) *link { return d.links[o.instrument.shard] }

func (d *desk) work(ctx context.Context) {
	for {
		select {
		case step := <-d.inbox:
			d.mu.Lock()
			step()
			d.mu.Unlock()
		case <-ctx.Done():
			return
		}
	}
}

// post drops the step once ctx has ended, and so every later one: none is taken out of turn.
func (d *desk) post(ctx context.Context, step func()) {
	if ctx.Err() != nil {
		return
	}
	select {
	case d.inbox <- step:
		return
	default:
	}
	// Only a socket holds a desk up for so long, and now the other traders wait for it too.
	defer time.AfterFunc(stallTime, d.session.Drop).Stop()
	select {
	case d.inbox <- step:
	case <-ctx.Done():
	}
}

// save stores an order, or lets it go if nothing more can happen to it.
func (d *desk) save(b *store.Batch, o *order) {
	key := d.under(store.Order).Number(uint64(o.id))
	if !o.ended() || len(o.pending) > 0 {
		d.orders[o.id], d.named[o.name] = o, o
		b.Put(key, o)
		return
	}
	delete(d.orders, o.id)
	delete(d.named, o.name)
	b.Delete(key)
	d.remember(b, o)
}

func (d *desk) rename(o *order, name string) {
	delete(d.named, o.name)
	o.name = name
}

func (d *desk) oldestFirst() []*order {
	return slices.SortedFunc(maps.Values(d.orders), func(a, b *order) int { return cmp.Compare(a.born, b.born) })
}

func (d *desk) waiting() (requests int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, l := range d.links {
		requests += len(l.queue)
	}
	return requests
}

func (d *desk) LoggedOn(cancelOnDisconnect bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.standing.cancelOnDisconnect = cancelOnDisconnect || d.CancelOnDisconnect
	b := d.gateway.store.Batch()
	b.Put(d.under(store.Desk), &d.standing)
	b.Apply()
}

func (d *desk) LoggedOff() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.standing.cancelOnDisconnect {
		return
	}
	d.standing.cancelOnDisconnect = false
	b := d.gateway.store.Batch()
	b.Put(d.under(store.Desk), &d.standing)
	for _, o := range d.oldestFirst() {
		if !o.ended() && o.waitsFor(cancel) == nil {
			d.linkOf(o).enqueue(b, o, &request{kind: cancel})
		}
	}
	b.Apply()
}
