package keeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spindle/spindle/internal/journal"
	"github.com/spindle/spindle/internal/sys/rest"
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
	for wait := min(k.ScrubEvery, firstScrubAfter); rest.For(ctx, wait); wait = k.ScrubEvery {
		_ = k.do(ctx, func(context.Context) { k.audit() }) // It fails only when the node stops.
		err := k.journal.Scrub(ctx, scrubRate)
		if damage, ok := errors.AsType[*journal.Damage](err); ok {
			_ = k.do(ctx, func(ctx context.Context) { k.report(ctx, "scrub", k.heal(ctx, damage)) })
		} else {
			k.report(ctx, "scrub", err)
		}
	}
}

// heal makes a restart need nothing that is now in the journal, since a scrub sees only the first
// damage and there may be more. Damaged segments stay until retention comes to them, because the
// rest of them may be wanted. It returns the alarm.
func (k *Keeper) heal(ctx context.Context, damage *journal.Damage) error {
	k.journal.EndSegment()
	k.snapshots.urgent, k.snapshots.covering = true, true
	taken, err := k.snapshot(ctx)
	if err != nil {
		return fmt.Errorf("%w. No snapshot covers it yet, so do not stop the node", damage)
	}
	k.Source.SoundFrom.Store(taken.Sequence) // It may be one that was there already.
	return fmt.Errorf("%s is damaged at offset %d, which affects sequences %d to %d. A snapshot covers them, so no state is lost: "+
		"back up to a new directory, and replace the disk", damage.File, damage.Offset, damage.First, damage.Last)
}
