// Package load sends a flow of orders to the exchange, and measures the answers.
package load

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/internal/orders"
	"github.com/spindle/spindle/netpath/client"
)

// DefaultWindow is enough orders in flight to keep a node's disk busy.
const DefaultWindow = 1024

// Options describe a load.
type Options struct {
	Session client.Options // Its Window must be set.
	// Rate is in orders a second, or 0 for as fast as the window allows.
	Rate float64
	// Trades, unless nil, gets the trades of the orders as CSV, read from the feed.
	Trades io.Writer
	// Feed, if valid, replaces the address that the node gives for its feed.
	Feed netip.AddrPort
	// Progress, unless nil, is called after each batch of replies, on the caller's goroutine.
	Progress func(acknowledged int)
}

// Result is what a load achieved. Rejected orders count as acknowledged too.
type Result struct {
	Sent         int     `json:"sent"`
	Acknowledged int     `json:"acknowledged"`
	Rejected     int     `json:"rejected"`
	Trades       int     `json:"trades"` // In which these orders were the taker.
	Seconds      float64 `json:"seconds"`
	PerSecond    float64 `json:"per_second"`
	// Latency runs from when an order was due, if there is a rate, and else from when it was sent.
	P50Us float64 `json:"p50_us"`
	P99Us float64 `json:"p99_us"`
	MaxUs float64 `json:"max_us"`
}

// Run sends every order of a source, in order, and waits for the answers. After an error the
// Result says how far it came.
func Run(ctx context.Context, source orders.Source, o Options) (Result, error) {
	session, err := client.Dial(ctx, o.Session)
	if err != nil {
		return Result{}, err
	}
	defer session.Close()
	d := &driver{
		Options: o, source: source, session: session, dueNs: make([]int64, o.Session.Window),
		latency: hdrhistogram.New(1, int64(time.Hour), 3),
	}
	if o.Trades != nil {
		if d.trades, ctx, err = followTrades(ctx, session, o); err != nil {
			return Result{}, err
		}
	}
	err = d.run(ctx)
	d.summarise()
	if d.trades != nil {
		err = d.trades.finish(err)
	}
	return d.result, err
}

type driver struct {
	Options
	source    orders.Source
	exhausted bool
	session   *client.Session
	trades    *tradeFollower

	start   time.Time
	dueNs   []int64 // Of each order in flight, since start.
	latency *hdrhistogram.Histogram
	result  Result
}

func (d *driver) run(ctx context.Context) error {
	d.start = time.Now()
	acknowledge := d.acknowledge
	for {
		wait, err := d.sendDue()
		if err != nil || d.exhausted && d.session.InFlight() == 0 {
			return err
		}
		n, err := d.session.Poll(ctx, wait, acknowledge)
		if err != nil {
			return err
		}
		if n > 0 && d.Progress != nil {
			d.Progress(d.result.Acknowledged)
		}
	}
}

// sendDue fills the window with the orders that are due, and returns how long until the next.
func (d *driver) sendDue() (time.Duration, error) {
	nowNs := int64(time.Since(d.start))
	for !d.exhausted && d.session.InFlight() < len(d.dueNs) {
		dueNs := nowNs
		if d.Rate > 0 {
			if dueNs = int64(float64(d.result.Sent) / d.Rate * 1e9); dueNs > nowNs {
				return time.Duration(dueNs - nowNs), nil
			}
		}
		order, err := d.source.Next()
		if d.exhausted = errors.Is(err, io.EOF); d.exhausted {
			break
		}
		if err == nil {
			err = Send(d.session, &order)
		}
		if err != nil {
			return 0, err
		}
		d.result.Sent++
		d.dueNs[d.result.Sent%len(d.dueNs)] = dueNs
	}
	return time.Hour, nil
}

// Send queues an order's request.
func Send(s *client.Session, o *orders.Order) (err error) {
	switch o.Action {
	case orders.Reduce:
		_, err = client.Send(s, exchange.Reduce{ID: o.ID, Quantity: o.Quantity})
	case orders.Cancel:
		_, err = client.Send(s, exchange.Cancel{ID: o.ID})
	default:
		_, err = client.Send(s, o.Place())
	}
	return err
}

func (d *driver) acknowledge(r *client.Reply) {
	d.result.Acknowledged++
	d.result.Trades += r.Events
	if r.Rejected() {
		d.result.Rejected++
	}
	tookNs := int64(time.Since(d.start)) - d.dueNs[r.Number%uint64(len(d.dueNs))]
	_ = d.latency.RecordValue(min(tookNs, int64(time.Hour))) // It fails only out of range.
	if d.trades != nil {
		d.trades.replied(r)
	}
}

func (d *driver) summarise() {
	r := &d.result
	r.Seconds = time.Since(d.start).Seconds()
	r.PerSecond = float64(int64(float64(r.Acknowledged) / r.Seconds))
	microseconds := func(ns int64) float64 { return float64(ns/100) / 10 }
	r.P50Us, r.P99Us = microseconds(d.latency.ValueAtQuantile(50)), microseconds(d.latency.ValueAtQuantile(99))
	r.MaxUs = microseconds(d.latency.Max())
}
