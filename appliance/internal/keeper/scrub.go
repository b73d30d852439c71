package keeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spindle/spindle/journal"
)

const (
	// scrubRate is slow enough to leave the disk to the commits, in bytes a second.
	scrubRate = 8 << 20
	// firstScrubAfter lets a node that is often restarted be scrubbed too.
	firstScrubAfter = time.Minute
)

// scrub reads the snapshots and the journal from the disk, now and then, so that rot is found
// while the node still has the state in memory.
func (k *Keeper) scrub(ctx context.Context) {
	for wait := min(k.ScrubEvery, firstScrubAfter); rest(ctx, wait); wait = k.ScrubEvery {
		_ = k.do(ctx, k.scrubSnapshots) // It fails only when the node stops.
		err := k.journal.Scrub(ctx, scrubRate)
		if damage, ok := errors.AsType[*journal.Damage](err); ok {
			k.report(ctx, "scrub", err)
			_ = k.do(ctx, func(ctx context.Context) { k.heal(ctx, damage) })
			continue
		}
		k.report(ctx, "scrub", err)
	}
}

func (k *Keeper) scrubSnapshots(ctx context.Context) {
	sequences, err := k.snapshots.store.List()
	whole := true
	for _, sequence := range sequences {
		whole = (sequence > k.newest.Load() || k.isWhole(sequence)) && whole
	}
	if err == nil && !whole {
		_, _ = k.snapshot(ctx) // It raises the alarm itself.
	}
}

// heal puts a snapshot past the damage, so that a restart needs nothing that is lost. The damaged
// segment stays until retention comes to it, since the rest of it may be wanted.
func (k *Keeper) heal(ctx context.Context, damage *journal.Damage) {
	if k.newest.Load() < damage.Last {
		_, _ = k.snapshot(ctx) // It raises the alarm itself.
	}
	if newest := k.newest.Load(); newest >= damage.Last {
		k.report(ctx, "scrub", fmt.Errorf("%w. The snapshot at sequence %d covers it, so no state is lost; replace the disk", damage, newest))
	}
}
