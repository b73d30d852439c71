package gateway

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quickfixgo/enum"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/netpath/client"
)

// checkpointEvery is how often the traders whom the events do not concern move on in a busy feed.
const checkpointEvery = time.Second

// placeOf gives each event two places in the feed, since a trade may have two reports for one trader.
func placeOf(event uint64) uint64 { return 2 * event }

// shard follows one cluster's feed, and hands each event to the desks that it concerns.
type shard struct {
	config.Shard
	gateway *gateway
	lost    atomic.Bool // Its feed cannot be followed any more.

	mu    sync.Mutex
	moved sync.Cond
	next  uint64 // The desks have been given the events before this one.
}

func newShard(g *gateway, c config.Shard) *shard {
	s := &shard{Shard: c, gateway: g}
	s.moved.L = &s.mu
	return s
}

func (s *shard) cure() string {
	return "stop the gateway, cancel every order of the shard's instruments, run it once with --rejoin " + s.Name + ", and start it again"
}

// oldestNeeded returns where to follow the feed from. A trader without orders needs nothing of the past.
func (s *shard) oldestNeeded() client.FeedOptions {
	from := client.FeedOptions{Addrs: s.Feeds, Service: exchange.Name, From: client.FromNow}
	for _, d := range s.gateway.desks {
		l := d.links[s]
		for _, o := range d.orders {
			if o.instrument.shard == s && l.next != 0 {
				from.Lineage, from.From = l.lineage, min(from.From, l.next/placeOf(1))
				break
			}
		}
	}
	return from
}

func (s *shard) follow(ctx context.Context, from client.FeedOptions) {
	for {
		err := s.read(ctx, &from)
		_, tooOld := errors.AsType[*client.TooOldError](err)
		_, otherLineage := errors.AsType[*client.LineageError](err)
		switch {
		case ctx.Err() != nil:
			return
		case tooOld || otherLineage:
			s.gateway.Log.Error("cannot follow a shard's feed: "+s.cure(), "shard", s.Name, "error", err)
			return
		}
		s.gateway.Log.Warn("cannot read a shard's feed, and will go on trying", "shard", s.Name, "error", err)
		sleep(ctx, retryTime)
	}
}

// read keeps from at the next event.
func (s *shard) read(ctx context.Context, from *client.FeedOptions) error {
	feed, err := client.Subscribe(ctx, *from)
	if err != nil {
		return err
	}
	defer feed.Close()
	var checkpoint time.Time
	// The first checkpoint lets the links send, so it waits until the events are known not to be too old.
	for readable := from.From > feed.Published(); ; readable = true {
		from.Lineage, from.From = feed.Position()
		s.advance(from.From)
		if readable && time.Since(checkpoint) > checkpointEvery {
			checkpoint = time.Now()
			lineage, place := from.Lineage, placeOf(from.From)
			for _, d := range s.gateway.desks {
				d.post(ctx, func() { d.links[s].reached(lineage, place) })
			}
		}
		event, err := feed.Next(ctx)
		if err == nil {
			err = s.distribute(ctx, event)
		}
		if err != nil {
			return err
		}
	}
}

func (s *shard) distribute(ctx context.Context, event client.Event) error {
	place := placeOf(event.Number)
	switch event.Type {
	case exchange.Accepted{}.TypeID():
		published := time.Now()
		return decoded(event, func(e *exchange.Accepted) {
			s.tell(ctx, e.Client, e.ID, place, func(l *link, o *order) { l.accepted(o, published) })
		})
	case exchange.Trade{}.TypeID():
		return decoded(event, func(e *exchange.Trade) {
			s.tell(ctx, e.MakerClient, e.Maker, place, func(l *link, o *order) {
				l.traded(o, e, event.Number, e.MakerLeft, enum.LastLiquidityInd_ADDED_LIQUIDITY)
			})
			s.tell(ctx, e.TakerClient, e.Taker, place+1, func(l *link, o *order) {
				l.traded(o, e, event.Number, e.TakerLeft, enum.LastLiquidityInd_REMOVED_LIQUIDITY)
			})
		})
	case exchange.Reduced{}.TypeID():
		return decoded(event, func(e *exchange.Reduced) {
			s.tell(ctx, e.Client, e.ID, place, func(l *link, o *order) { l.replaced(o, false) })
		})
	case exchange.Cancelled{}.TypeID():
		return decoded(event, func(e *exchange.Cancelled) {
			s.tell(ctx, e.Client, e.ID, place, func(l *link, o *order) { l.ended(o, e.Reason) })
		})
	}
	return nil
}

func decoded[E client.Message](event client.Event, use func(*E)) error {
	e, err := client.Decode[E](event.Payload)
	if err == nil {
		use(&e)
	}
	return err
}

// tell has a client's desk take a step with one of its orders, if this is news to it.
func (s *shard) tell(ctx context.Context, client uint32, id int64, place uint64, step func(*link, *order)) {
	if d := s.gateway.desks[client]; d != nil {
		d.post(ctx, func() {
			if o := d.links[s].news(place, id); o != nil {
				step(d.links[s], o)
			}
		})
	}
}

func (s *shard) advance(next uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next = next
	s.moved.Broadcast()
}

// await returns once the desks have been given the events before one, or ctx has ended.
func (s *shard) await(ctx context.Context, event uint64) {
	defer context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.moved.Broadcast()
	})()
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.next < event && ctx.Err() == nil {
		s.moved.Wait()
	}
}
