// Package tour has the instruments and traders of a new local venue, and makes its first trades.
package tour

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/quickfixgo/enum"

	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/examples/venue/internal/trader"
)

// MaxShards is the most that get an instrument each.
const MaxShards = len(listings)

var listings = [...]struct{ symbol, tick, price string }{
	{"AAPL", "0.01", "201.37"}, {"ES", "0.25", "6012.75"}, {"EURUSD", "0.00001", "1.08412"}, {"ZN", "0.015625", "110.515625"},
	{"MSFT", "0.01", "455.02"}, {"NQ", "0.25", "21540.25"}, {"CL", "0.01", "71.48"}, {"GC", "0.1", "2650.3"},
}

const seller, buyer = "ANA", "BEN"

// Options describe a venue with a database, and an instrument on each of so many shards.
func Options(shards int) (local.Options, error) {
	o := local.Options{Traders: []string{seller, buyer}, Database: true, Instruments: make([]config.Instrument, shards)}
	for i, l := range listings[:shards] {
		instrument := &o.Instruments[i]
		instrument.Shard = local.ShardName(i)
		if err := errors.Join(instrument.Symbol.UnmarshalText([]byte(l.symbol)), instrument.Tick.UnmarshalText([]byte(l.tick))); err != nil {
			return o, err
		}
	}
	return o, nil
}

// Trade makes one trade by FIX on each shard of a new venue of Options, leaves no order open, and
// writes a line for each report.
func Trade(ctx context.Context, v *local.Venue, w io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	traders := map[string]*trader.Trader{}
	for _, name := range []string{seller, buyer} {
		t, err := trader.Dial(ctx, trader.Options{Address: v.Config.Gateway.Listen, Venue: v.Config.Gateway.CompID, CompID: name, Password: v.Passwords[name]})
		if err != nil {
			return fmt.Errorf("%s logs on: %w", name, err)
		}
		defer t.Close()
		traders[name] = t
	}
	for i, l := range listings[:len(v.Shards)] {
		sell, buy := fmt.Sprint(2*i+1), fmt.Sprint(2*i+2)
		for _, s := range []step{
			{seller, trader.Order{ClOrdID: sell, Symbol: l.symbol, Side: enum.Side_SELL, Price: l.price, Quantity: 100}, enum.ExecType_NEW, "offers 100 at " + l.price},
			{buyer, trader.Order{ClOrdID: buy, Symbol: l.symbol, Side: enum.Side_BUY, Price: l.price, Quantity: 60, IOC: true}, enum.ExecType_NEW, "bids for 60"},
			{buyer, nil, enum.ExecType_TRADE, "has bought"},
			{seller, nil, enum.ExecType_TRADE, "has sold"},
			{seller, trader.Cancel{ClOrdID: "cancel-" + sell, OrigClOrdID: sell, Symbol: l.symbol, Side: enum.Side_SELL}, enum.ExecType_CANCELED, "cancels the rest"},
		} {
			if err := s.take(ctx, traders[s.trader], w); err != nil {
				return fmt.Errorf("%s %s of %s: %w", s.trader, s.words, l.symbol, err)
			}
		}
	}
	return nil
}

// step is a request, unless that is nil, and the report that must come next.
type step struct {
	trader  string
	request trader.Request
	want    enum.ExecType
	words   string
}

func (s step) take(ctx context.Context, t *trader.Trader, w io.Writer) error {
	if s.request != nil {
		if err := t.Send(s.request); err != nil {
			return err
		}
	}
	r, err := t.Next(ctx)
	if err != nil {
		return err
	}
	if r.ExecType != s.want {
		return fmt.Errorf("the report is %+v", r)
	}
	if r.ExecType == enum.ExecType_TRADE {
		s.words += fmt.Sprintf(" %d at %s", r.LastQty, r.LastPx)
	}
	_, err = fmt.Fprintf(w, "  %s\t%s %s\tExecType=%s CumQty=%d LeavesQty=%d\n", r.Symbol, s.trader, s.words, r.ExecType, r.CumQty, r.LeavesQty)
	return err
}
