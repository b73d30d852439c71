package cli

import (
	"fmt"
	"io"

	"github.com/spindle/spindle/appliance"
)

type replayCommand struct {
	Dir path `arg:"" help:"A node's data directory."`
	jsonFlag
}

func (*replayCommand) Help() string { return example("journal replay spindle-data") }

func (c *replayCommand) Run(env *environment) error {
	digests, err := appliance.Replay(env.ctx, string(c.Dir), env.newService())
	if err != nil {
		return err
	}
	return report(c.jsonFlag, digests, func(w io.Writer, d appliance.Digests) {
		fmt.Fprintf(w, "last sequence\t%d\nrequests\t%s\nevents\t%s\nstate digest\t%s\noutput digest\t%s\n",
			d.LastSequence, number(d.Requests), number(d.Events), d.StateDigest, d.OutputDigest)
	})
}
