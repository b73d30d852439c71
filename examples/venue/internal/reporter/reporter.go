// Package reporter copies each shard's feed into PostgreSQL, every event once.
//
//	feed → read → a bounded queue → write → one transaction: the position and the rows
//
// The database has the only position. After any fault a shard's follower drops what it holds and
// starts again from there, so a commit whose outcome is unknown needs no care of its own. A node
// never waits for a subscriber, so nothing here can slow trading.
package reporter

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/spindle/spindle/examples/venue/internal/config"
)

const (
	leastRetry, mostRetry = 50 * time.Millisecond, 2 * time.Second
	// remindEvery is how often a fault that stays is logged.
	remindEvery = time.Minute
)

// Options are what the configuration does not say.
type Options struct {
	Log    *slog.Logger
	Rejoin []Rejoin
	Ready  func() // Unless nil, it is called once the configuration is accepted.
}

// Run follows every shard until ctx ends. It returns an error only for a configuration that it
// cannot use: every other fault is logged, and tried again.
func Run(ctx context.Context, venue *config.Venue, o Options) error {
	if venue.Reporter.Database == "" {
		return errors.New(`the configuration names no database: add database = "postgres://USER:PASSWORD@HOST/NAME" under [reporter]`)
	}
	database, err := pgx.ParseConfig(venue.Reporter.Database)
	if err != nil { // Its text may have the password.
		return errors.New(`[reporter]: database is not a connection string, or names a file that cannot be read: write it as "postgres://USER:PASSWORD@HOST/NAME"`)
	}
	for _, r := range o.Rejoin {
		if _, err := venue.Shard(r.Shard); err != nil {
			return err
		}
	}
	if o.Ready != nil {
		o.Ready()
	}
	var following sync.WaitGroup
	for _, shard := range venue.Shards {
		f := &follower{shard: shard, database: database, ticks: ticksOf(venue, shard.Name), rejoin: o.Rejoin, log: o.Log.With("shard", shard.Name)}
		following.Go(func() { f.persist(ctx) })
	}
	following.Wait()
	return nil
}

// persist follows again after each fault, until ctx ends.
func (f *follower) persist(ctx context.Context) {
	retry, logged, loggedAt := leastRetry, "", time.Time{}
	for {
		before := f.batches
		err := f.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if f.batches > before {
			retry, logged = leastRetry, ""
		}
		if err.Error() != logged || time.Since(loggedAt) > remindEvery {
			logged, loggedAt = err.Error(), time.Now()
			f.log.Warn("not reporting, and trying again", "cause", err)
		}
		f.faulty = true
		rest(ctx, retry)
		retry = min(2*retry, mostRetry)
	}
}

func rest(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
