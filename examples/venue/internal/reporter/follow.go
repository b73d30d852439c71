package reporter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/netpath/client"
)

const (
	// maxBatch is the most events in a transaction, and the most that wait for the next.
	maxBatch = 8192
	// gather is the rest after a batch that was not full, so that a trickle of events does not cost a flush each.
	gather = 50 * time.Millisecond
	// feedTimeout is how long a shard may be silent before that is logged.
	feedTimeout = 10 * time.Second
)

// follower copies one shard's feed.
type follower struct {
	shard    config.Shard
	database *pgx.ConnConfig
	ticks    ticks
	rejoin   []Rejoin
	log      *slog.Logger

	batches int  // How many it has committed.
	faulty  bool // It has committed none since the last fault.
}

// follow returns at the first fault.
func (f *follower) follow(ctx context.Context) error {
	db, err := connect(ctx, f.database)
	if err != nil {
		return fmt.Errorf("database: %w", err)
	}
	defer db.close()
	at, err := f.findPosition(ctx, db)
	if err != nil {
		return err
	}
	feed, err := f.subscribe(ctx, at.lineage, at.next)
	if err != nil {
		return err
	}
	defer feed.Close()

	queue := make(chan client.Event, maxBatch)
	var reading sync.WaitGroup
	var readErr error
	defer reading.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	reading.Go(func() {
		defer close(queue)
		readErr = read(ctx, feed, queue)
	})
	if err := f.write(ctx, db, at, queue); err != nil {
		return err
	}
	if old, ok := errors.AsType[*client.TooOldError](readErr); ok {
		return f.tooOld(at.lineage, old)
	}
	return fmt.Errorf("feed: %w", readErr)
}

func (f *follower) subscribe(ctx context.Context, in lineage, from uint64) (*client.Subscriber, error) {
	feed, err := client.Subscribe(ctx, client.FeedOptions{Addrs: f.shard.Feeds, Service: exchange.Name, Lineage: uint64(in), From: from, Timeout: feedTimeout})
	if old, ok := errors.AsType[*client.TooOldError](err); ok {
		return nil, f.tooOld(in, old)
	} else if err != nil {
		return nil, fmt.Errorf("feed: %w", err)
	}
	return feed, nil
}

// findPosition asks the feed for its lineage, and the database for how far it has come in that.
func (f *follower) findPosition(ctx context.Context, db *database) (position, error) {
	feed, err := f.subscribe(ctx, 0, client.FromNow)
	if err != nil {
		return position{}, err
	}
	defer feed.Close()
	found, _ := feed.Position()
	at := position{shard: f.shard.Name, lineage: lineage(found)}
	for _, r := range f.rejoin {
		if r.Shard == at.shard && r.lineage == at.lineage {
			at.next = r.event
		}
	}
	if at.next, err = db.join(ctx, at); errors.Is(err, pgx.ErrNoRows) {
		return at, f.newLineage(at.lineage)
	} else if err != nil {
		return at, fmt.Errorf("database: %w", err)
	}
	return at, nil
}

func read(ctx context.Context, feed *client.Subscriber, queue chan<- client.Event) error {
	for {
		event, err := feed.Next(ctx)
		if err != nil {
			return err
		}
		event.Bytes = bytes.Clone(event.Bytes)
		select {
		case queue <- event:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// write returns nil once the queue is closed and empty.
func (f *follower) write(ctx context.Context, db *database, at position, queue <-chan client.Event) error {
	for first := range queue {
		b, size := batch{from: at, ticks: f.ticks}, min(1+len(queue), maxBatch)
		err := b.add(first)
		for i := 1; i < size && err == nil; i++ {
			err = b.add(<-queue)
		}
		if err != nil {
			return err
		}
		if err := db.commit(ctx, &b); err != nil {
			return fmt.Errorf("database: %w", err)
		}
		if f.faulty {
			f.log.Info("reporting again", "lineage", at.lineage, "event", at.next)
		}
		at.next, f.batches, f.faulty = b.next, f.batches+1, false
		if size < maxBatch {
			rest(ctx, gather)
		}
	}
	return nil
}
