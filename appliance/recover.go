package appliance

import (
	"context"

	"github.com/spindle/spindle/appliance/internal/pipeline"
	"github.com/spindle/spindle/journal"
)

func (n *Node) recover(ctx context.Context) (err error) {
	options := journal.Options{RequireDirect: n.config.RequireDirectIO, SegmentSize: int64(n.config.SegmentMiB) << 20}
	if n.state, err = pipeline.Recover(ctx, n.config.Data, options, int(n.config.FeedEvents), n.newService, wallClock()); err == nil {
		n.undo = append(n.undo, n.state.Log.Close)
	}
	return err
}
