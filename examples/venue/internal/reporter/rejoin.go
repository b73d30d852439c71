package reporter

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spindle/spindle/netpath/client"
)

// lineage names one history of a shard. It is written as `spindle status` writes it.
type lineage uint64

func (l lineage) String() string { return fmt.Sprintf("%016x", uint64(l)) }

// Rejoin is an operator's order to go on at an event, where the reporter would otherwise stand
// still. It holds for one lineage and never moves a position back, so it is harmless to give again.
type Rejoin struct {
	Shard   string
	lineage lineage
	event   uint64
}

// UnmarshalText reads SHARD:LINEAGE:EVENT.
func (r *Rejoin) UnmarshalText(text []byte) error {
	if parts := strings.SplitN(string(text), ":", 3); len(parts) == 3 {
		in, badLineage := strconv.ParseUint(parts[1], 16, 64)
		event, badEvent := strconv.ParseUint(parts[2], 10, 63)
		if badLineage == nil && badEvent == nil && event > 0 {
			*r = Rejoin{parts[0], lineage(in), event}
			return nil
		}
	}
	return fmt.Errorf("%.80q is not SHARD:LINEAGE:EVENT, such as a:5f0c9a7be1d24c33:1: the reporter's log has the words to use", text)
}

func (f *follower) newLineage(found lineage) error {
	return fmt.Errorf("the feed is of lineage %v, which the database does not have: the shard was restored, forced or replaced, so its numbers may name other events. "+
		"Start the reporter with --rejoin %s:%[1]v:EVENT, where EVENT is the first that the shard has published since then, or 1 if it started empty", found, f.shard.Name)
}

func (f *follower) tooOld(in lineage, old *client.TooOldError) error {
	return fmt.Errorf("the shard no longer has events %d to %d. To go on without them, start the reporter with --rejoin %s:%v:%d. "+
		"To prevent this, set keep_whole_journal = true on the replicas", old.Number, old.Oldest-1, f.shard.Name, in, old.Oldest)
}
