package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/operate"
)

// controlFlags are embedded in each command that sends a request as the exchange's operator.
type controlFlags struct {
	configFlag
	jsonFlag
	Timeout time.Duration `default:"10s" help:"How long to wait for a shard."`
}

// scope is a venue, and the part of it that a command is about.
type scope struct {
	*config.Venue
	instrument config.Instrument // Zero for all.
	shards     []config.Shard
}

// scope is the shard of a symbol, or every shard for nil.
func (f controlFlags) scope(symbol *string) (s scope, err error) {
	if err := checkTimeout(f.Timeout); err != nil {
		return s, err
	}
	if s.Venue, err = f.load(); err != nil {
		return s, err
	}
	if s.shards = s.Shards; symbol == nil {
		return s, nil
	}
	if s.instrument, err = s.Instrument(*symbol); err != nil {
		return s, err
	}
	shard, err := s.Shard(s.instrument.Shard)
	s.shards = []config.Shard{shard}
	return s, err
}

// control sends a request, and prints what done says for each shard that has applied it.
func control[Request operate.Control](env *environment, f controlFlags, s scope, request Request, done func(operate.Outcome) string) error {
	all, err := operate.Send(env.ctx, s.Operator, s.shards, f.Timeout, request)
	if err != nil {
		return err
	}
	return report(f.jsonFlag, all, func(w io.Writer, all operate.Outcomes) {
		for _, o := range all {
			if o.Error == "" {
				fmt.Fprintf(w, "shard %s: %s\n", o.Shard, done(o))
			}
		}
	})
}

func says(text string) func(operate.Outcome) string {
	return func(operate.Outcome) string { return text }
}

type symbolArgs struct {
	Symbol string `arg:"" help:"An instrument of the configuration."`
	controlFlags
}

func (c *symbolArgs) setHalt(env *environment, halted bool, state string) error {
	s, err := c.scope(&c.Symbol)
	if err != nil {
		return err
	}
	return control(env, c.controlFlags, s, exchange.SetHalt{Instrument: s.instrument.Symbol, Halted: halted}, says(c.Symbol+" is "+state))
}

type haltCommand struct{ symbolArgs }

func (*haltCommand) Help() string { return example("halt AAPL") }

func (c *haltCommand) Run(env *environment) error { return c.setHalt(env, true, "halted") }

type openCommand struct{ symbolArgs }

func (*openCommand) Help() string { return example("open AAPL") }

func (c *openCommand) Run(env *environment) error { return c.setHalt(env, false, "open") }

type bandCommand struct {
	symbolArgs
	Low  string `arg:"" help:"The lowest price that is allowed, or none."`
	High string `arg:"" help:"The highest, or none."`
}

func (*bandCommand) Help() string { return example("band AAPL 180.50 220") }

func (c *bandCommand) Run(env *environment) error {
	s, err := c.scope(&c.Symbol)
	if err != nil {
		return err
	}
	var limits [2]int64
	for i, text := range []string{c.Low, c.High} {
		if text == "none" {
			continue
		}
		if limits[i], err = s.instrument.Tick.Ticks(text); err != nil {
			return fmt.Errorf("%w: give a price of %s, or none", err, c.Symbol)
		}
	}
	band := exchange.SetBand{Instrument: s.instrument.Symbol, Low: limits[0], High: limits[1]}
	if band.High != 0 && band.Low > band.High {
		return fmt.Errorf("%s is above %s: give the lowest price first", c.Low, c.High)
	}
	return control(env, c.controlFlags, s, band, says(fmt.Sprintf("the lowest price of %s is %s, and the highest %s", c.Symbol, c.Low, c.High)))
}

type selfTradeCommand struct {
	Trader string             `arg:"" help:"A trader's comp_id."`
	Policy exchange.SelfTrade `arg:"" help:"allow, cancel-taker (the new order's rest) or cancel-maker (the order on the book)."`
	controlFlags
}

func (*selfTradeCommand) Help() string { return example("self-trade ANA cancel-maker") }

func (c *selfTradeCommand) Run(env *environment) error {
	s, err := c.scope(nil)
	if err != nil {
		return err
	}
	trader, err := s.Trader(c.Trader)
	if err != nil {
		return err
	}
	return control(env, c.controlFlags, s, exchange.SetSelfTrade{Client: trader.Client, Policy: c.Policy}, says(fmt.Sprintf("the policy of %s is %v", c.Trader, c.Policy)))
}

// Its flags are pointers, so that an empty one is refused instead of standing for all.
type cancelCommand struct {
	Symbol *string `placeholder:"SYMBOL" help:"Only the orders in this instrument."`
	Trader *string `placeholder:"COMP_ID" help:"Only this trader's."`
	All    bool    `help:"Every order of the venue."`
	controlFlags
}

func (*cancelCommand) Help() string { return example("cancel --trader ANA --symbol AAPL") }

func (c *cancelCommand) Validate() error {
	if c.All == (c.Symbol != nil || c.Trader != nil) {
		return errors.New("say which orders: give --symbol, --trader or both, or else --all")
	}
	return nil
}

func (c *cancelCommand) Run(env *environment) error {
	s, err := c.scope(c.Symbol)
	if err != nil {
		return err
	}
	var trader config.Trader
	if c.Trader != nil {
		if trader, err = s.Trader(*c.Trader); err != nil {
			return err
		}
	}
	return control(env, c.controlFlags, s, exchange.MassCancel{Instrument: s.instrument.Symbol, Client: trader.Client},
		func(o operate.Outcome) string { return fmt.Sprintf("%d cancelled", o.Cancelled) })
}
