package main

import "github.com/spindle/spindle/examples/venue/internal/reporter"

type reporterCommand struct {
	configFlag
	Rejoin []reporter.Rejoin `placeholder:"SHARD:LINEAGE:EVENT" help:"Go on at this event, if the shard has a new lineage or no longer has the next one. The log says when, and with which words."`
}

func (*reporterCommand) Help() string { return example("reporter --config venue.toml") }

func (c *reporterCommand) Run(env *environment) error {
	venue, err := c.load()
	if err != nil {
		return err
	}
	ready := func() { env.log.Info("ready", "shards", len(venue.Shards)) }
	return reporter.Run(env.ctx, venue, reporter.Options{Log: env.log, Rejoin: c.Rejoin, Ready: ready})
}
