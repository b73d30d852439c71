// Package bench times an order's way to its first execution report, beside the parts that it is made of.
//
//	venue    trader → gateway → primary → standby, and back
//	echo     trader → the same acceptor and store, which answers by itself
//	engine   Go client → primary → standby, and back
//
// This process is the trader and the client, and each of the others is a process of its own. The
// engine has a cluster to itself, so that the gateway does not follow its orders on the feed.
package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/examples/venue/internal/price"
)

// The limits of a run.
const (
	MaxBursts = 20_000 // In all rounds together.
	MinEvery  = time.Millisecond
	MaxEvery  = time.Second
)

const (
	compID, symbol = "BENCH", "AAPL"
	warmUpBursts   = 20
)

// Options describe a run.
type Options struct {
	Program        string // The venue binary.
	Dir            string // Its disk takes the journals and the stores, in a folder that is removed afterwards.
	Rounds, Bursts int    // Each round gives each of the paths so many bursts.
	Every          time.Duration
	Progress       func(round int) // It is called before each, from 1, unless it is nil.
}

func (o Options) check() error {
	if o.Rounds < 1 || o.Bursts < 1 || o.Bursts > MaxBursts/o.Rounds {
		return fmt.Errorf("%d rounds of %d bursts: use at least one of each, and up to %d bursts in all", o.Rounds, o.Bursts, MaxBursts)
	}
	if o.Every < MinEvery || o.Every > MaxEvery {
		return fmt.Errorf("a burst every %v: use from %v to %v", o.Every, MinEvery, MaxEvery)
	}
	return nil
}

// Run starts all that it measures, and stops it again.
func Run(ctx context.Context, o Options) (_ *Result, err error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(o.Dir, "venue-bench-")
	if err != nil {
		return nil, fmt.Errorf("%w: give a directory that you can write to", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	name, err := exchange.ParseInstrument(symbol)
	if err != nil {
		return nil, err
	}
	v, err := local.Start(ctx, local.Options{
		Program: o.Program, Dir: dir, Shards: 2, Traders: []string{compID}, Patient: true, WithoutGateway: true,
		Instruments: []config.Instrument{{Symbol: name, Tick: price.One, Shard: "a"}},
	})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, v.Stop()) }()
	r := &run{Options: o, local: v}
	defer func() { err = errors.Join(err, r.close()) }()
	if r.venue, err = startFront(ctx, o.Program, v, false); err != nil {
		return nil, err
	}
	if r.echo, err = startFront(ctx, o.Program, v, true); err != nil {
		return nil, err
	}
	if r.engine, err = dialEngine(ctx, v.Config); err != nil {
		return nil, err
	}
	return r.measure(ctx)
}

type run struct {
	Options
	local       *local.Venue
	venue, echo *front
	engine      *engine
}

func (r *run) close() (err error) {
	for _, f := range []*front{r.venue, r.echo} {
		if f != nil {
			err = errors.Join(err, f.stop())
		}
	}
	if r.engine != nil {
		err = errors.Join(err, r.engine.session.Close())
	}
	return err
}

// The paths.
const (
	viaVenue = iota
	viaEcho
	viaEngine
	viaEngineSingly
	paths
)

// round has each path's samples.
type round [paths][]sample

func (r *run) measure(ctx context.Context) (*Result, error) {
	if _, err := r.round(ctx, 0, min(warmUpBursts, r.Bursts)); err != nil {
		return nil, err
	}
	before, err := readNodes(ctx, r.Program, r.local.Config)
	if err != nil {
		return nil, err
	}
	rounds := make([]round, r.Rounds)
	for i := range rounds {
		if r.Progress != nil {
			r.Progress(i + 1)
		}
		if rounds[i], err = r.round(ctx, i+1, r.Bursts); err != nil {
			return nil, err
		}
	}
	after, err := readNodes(ctx, r.Program, r.local.Config)
	if err != nil {
		return nil, err
	}
	if err := r.venue.stop(); err != nil {
		return nil, err
	}
	result := summarize(r.Options, rounds)
	if result.Stages, err = after.since(before, result.Venue.Orders); err != nil {
		return nil, err
	}
	result.Hops, err = divide(joined(rounds, viaVenue), r.venue.traced, result.Stages)
	return result, err
}

// round gives every path the same bursts. Each round starts with another path, so that none always goes first.
func (r *run) round(ctx context.Context, number, bursts int) (samples round, err error) {
	s := newSchedule(rand.New(rand.NewPCG(1, uint64(number))), bursts, r.Every)
	ctx, cancel := context.WithTimeoutCause(ctx, paths*s.length()+2*time.Minute, errors.New("orders went unanswered for two minutes: try a longer time between bursts"))
	defer cancel()
	timers := [paths]func(context.Context, schedule) ([]sample, error){r.venue.time, r.echo.time, r.engine.time, r.engine.timeSingly}
	for i := 0; i < paths && err == nil; i++ {
		path := (number + i) % paths
		samples[path], err = timers[path](ctx, s)
	}
	return samples, err
}
