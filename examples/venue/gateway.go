package main

import (
	"net/netip"

	"github.com/spindle/spindle/examples/venue/internal/gateway"
)

type gatewayCommand struct {
	configFlag
	Rejoin []string `placeholder:"SHARD" help:"Give up the past of a shard that the gateway can no longer follow, and exit; the log says when. Its open orders are reported as cancelled, so cancel them first."`
}

func (*gatewayCommand) Help() string { return example("gateway --config venue.toml") }

func (c *gatewayCommand) Run(env *environment) error {
	venue, err := c.load()
	if err != nil {
		return err
	}
	listening := func(addr netip.AddrPort) { env.log.Info("ready", "listen", addr) }
	return gateway.Run(env.ctx, venue, gateway.Options{Log: env.log, Rejoin: c.Rejoin, Listening: listening})
}
