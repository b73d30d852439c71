package reporter

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/price"
	"github.com/spindle/spindle/netpath/client"
)

// row is what pgx copies: a value for each column.
type row = []any

var (
	commonColumns  = []string{"shard", "lineage", "event", "instrument", "price_ticks", "price", "quantity"}
	tradeColumns   = slices.Concat(commonColumns, []string{"maker", "taker", "maker_client", "taker_client", "taker_side"})
	historyColumns = slices.Concat(commonColumns, []string{"kind", "client", "order_id", "side", "remaining", "ioc", "reason"})
)

// ticks has the instruments of one shard.
type ticks map[exchange.Instrument]price.Tick

func ticksOf(venue *config.Venue, shard string) ticks {
	all := ticks{}
	for _, i := range venue.Instruments {
		if i.Shard == shard {
			all[i.Symbol] = i.Tick
		}
	}
	return all
}

// batch is the rows of the events from one position up to another.
type batch struct {
	from            position
	next            uint64
	ticks           ticks
	trades, history []row
}

// add passes over an event that is about no order.
func (b *batch) add(event client.Event) error {
	b.next = event.Number + 1
	switch event.Type {
	case exchange.Accepted{}.TypeID():
		return decode(event, b.accepted)
	case exchange.Trade{}.TypeID():
		return decode(event, b.trade)
	case exchange.Reduced{}.TypeID():
		return decode(event, b.reduced)
	case exchange.Cancelled{}.TypeID():
		return decode(event, b.cancelled)
	}
	return nil
}

func decode[Event client.Message](event client.Event, add func(uint64, Event)) error {
	decoded, err := client.Decode[Event](event.Payload)
	if err != nil {
		return fmt.Errorf("event %d: %w", event.Number, err)
	}
	add(event.Number, decoded)
	return nil
}

func (b *batch) accepted(number uint64, e exchange.Accepted) {
	common := b.common(number, e.Instrument, e.Price, e.Quantity)
	b.history = append(b.history, append(common, "accepted", e.Client, e.ID, e.Side.String(), e.Quantity, e.IOC, nil))
}

func (b *batch) trade(number uint64, e exchange.Trade) {
	common, makerSide := b.common(number, e.Instrument, e.Price, e.Quantity), exchange.Buy
	if e.TakerSide == exchange.Buy {
		makerSide = exchange.Sell
	}
	b.trades = append(b.trades, slices.Concat(common, row{e.Maker, e.Taker, e.MakerClient, e.TakerClient, e.TakerSide.String()}))
	b.history = append(b.history,
		slices.Concat(common, row{"maker_fill", e.MakerClient, e.Maker, makerSide.String(), e.MakerLeft, nil, nil}),
		slices.Concat(common, row{"taker_fill", e.TakerClient, e.Taker, e.TakerSide.String(), e.TakerLeft, nil, nil}))
}

func (b *batch) reduced(number uint64, e exchange.Reduced) {
	common := b.common(number, e.Instrument, e.Price, e.Quantity)
	b.history = append(b.history, append(common, "reduced", e.Client, e.ID, e.Side.String(), e.Left, nil, nil))
}

func (b *batch) cancelled(number uint64, e exchange.Cancelled) {
	common := b.common(number, e.Instrument, e.Price, e.Quantity)
	b.history = append(b.history, append(common, "cancelled", e.Client, e.ID, e.Side.String(), int64(0), nil, e.Reason.String()))
}

// common returns the values of commonColumns. The price is null where the tick is not known.
func (b *batch) common(number uint64, instrument exchange.Instrument, priceTicks, quantity int64) row {
	var decimal pgtype.Numeric
	if tick, known := b.ticks[instrument]; known {
		_ = decimal.Scan(tick.Format(priceTicks)) // That is always a decimal number.
	}
	return row{b.from.shard, b.from.lineage.String(), number, instrumentText(instrument), priceTicks, decimal, quantity}
}

// instrumentText is fit for a database of any encoding, and differs for any two instruments. A
// backslash, and each byte that is not printable ASCII, becomes \xNN.
func instrumentText(instrument exchange.Instrument) string {
	var text []byte
	for _, c := range bytes.TrimRight(instrument[:], "\x00") {
		if c < ' ' || c > '~' || c == '\\' {
			text = fmt.Appendf(text, `\x%02x`, c)
		} else {
			text = append(text, c)
		}
	}
	return string(text)
}
