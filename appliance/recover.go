package appliance

import (
	"context"

	"github.com/spindle/spindle/appliance/internal/pipeline"
	"github.com/spindle/spindle/journal"
)

func (n *Node) recover(ctx context.Context) (err error) {
	c := &n.config
	r := pipeline.Recovery{
		Dir: c.Data, NewService: n.newService, FeedEvents: int(c.FeedEvents), TimeNs: wallClock(),
		Journal: journal.Options{RequireDirect: c.RequireDirectIO, SegmentSize: int64(c.SegmentMiB) << 20},
	}
	if n.member != nil {
		r.Register = n.member.register
	}
	if n.state, err = pipeline.Recover(ctx, r); err == nil {
		n.undo = append(n.undo, n.state.Log.Close)
	}
	return err
}
