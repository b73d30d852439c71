package load

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"strconv"
	"strings"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/netpath/client"
)

// spanBacklog is how many replies the feed's reader may be behind before the load waits for it,
// so that it does not fall out of what the node retains.
const spanBacklog = 4096

// span is the events that one of the load's requests caused.
type span struct{ from, to uint64 }

// tradeFollower writes the trades that the load's orders took part in: those that its requests
// caused, and those in which another client took one of its client's orders.
type tradeFollower struct {
	feed    *client.Subscriber
	out     *csv.Writer
	client  uint32
	next    uint64 // The next event to read.
	covered uint64 // The end of the last span.
	spans   chan span
	stop    context.CancelCauseFunc
	done    chan struct{}
	err     error
}

// followTrades starts a follower. The returned context ends if that fails.
func followTrades(ctx context.Context, s *client.Session, o Options) (*tradeFollower, context.Context, error) {
	options := s.Feed()
	if o.Feed.IsValid() {
		options.Addr = o.Feed
	}
	feed, err := client.Subscribe(options)
	if err != nil {
		return nil, ctx, err
	}
	f := &tradeFollower{
		feed: feed, out: csv.NewWriter(o.Trades), client: cmp.Or(o.Session.Client, 1), next: options.From, covered: options.From,
		spans: make(chan span, spanBacklog), done: make(chan struct{}),
	}
	ctx, f.stop = context.WithCancelCause(ctx)
	go func() {
		defer close(f.done)
		f.err = f.follow(ctx)
		f.out.Flush()
		if f.err = cmp.Or(f.err, f.out.Error()); f.err != nil {
			f.stop(fmt.Errorf("write the trades: %w", f.err))
		}
	}()
	return f, ctx, nil
}

func (f *tradeFollower) replied(r *client.Reply) {
	if to := r.FirstEvent + uint64(r.Events); to > f.covered {
		f.covered = to
		select {
		case f.spans <- span{r.FirstEvent, to}:
		case <-f.done:
		}
	}
}

// finish waits for the last trades, unless the load has failed, and returns the first error.
func (f *tradeFollower) finish(loadErr error) error {
	close(f.spans)
	if loadErr != nil {
		f.stop(loadErr)
	}
	<-f.done
	f.stop(nil)
	return cmp.Or(loadErr, f.err, f.feed.Close())
}

func (f *tradeFollower) follow(ctx context.Context) error {
	if err := f.out.Write([]string{"instrument", "maker", "taker", "price", "quantity"}); err != nil {
		return err
	}
	for s := range f.spans {
		for ; f.next < s.to; f.next++ {
			event, err := f.feed.Next(ctx)
			if err == nil && event.Type == (exchange.Trade{}).TypeID() {
				err = f.write(event, event.Number >= s.from)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *tradeFollower) write(event client.Event, caused bool) error {
	t, err := client.Decode[exchange.Trade](event.Payload)
	if taken := t.MakerClient == f.client && t.TakerClient != f.client; err != nil || !caused && !taken {
		return err
	}
	text := func(n int64) string { return strconv.FormatInt(n, 10) }
	return f.out.Write([]string{inert(t.Instrument.String()), text(t.Maker), text(t.Taker), text(t.Price), text(t.Quantity)})
}

// inert keeps a spreadsheet from running a name as a formula.
func inert(name string) string {
	if strings.IndexAny(name, "=+-@\t\r") == 0 {
		return "'" + name
	}
	return name
}
