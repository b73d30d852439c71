package cli

import (
	"cmp"
	"errors"
	"log/slog"
	"os"

	"github.com/spindle/spindle/affinity"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/appliance/node"
)

type runCommand struct {
	Config  path            `placeholder:"FILE" help:"Configuration in TOML. Flags override it."`
	Data    path            `placeholder:"DIR" help:"Where the journal is kept (default: spindle-data)."`
	Listen  address         `placeholder:"ADDR" help:"Where requests arrive, by UDP (default: ${listen})."`
	Feed    address         `placeholder:"ADDR" help:"Where subscribers ask for events, by UDP (default: port 7401 of --listen's host)."`
	Admin   address         `placeholder:"ADDR" help:"Where status is served, by TCP (default: ${admin})."`
	Cluster address         `placeholder:"ADDR" help:"Where the other members reach this one, by TCP. It makes the node fit for a cluster, as [cluster] does."`
	Follow  []followedFeed  `sep:"none" placeholder:"NAME=ADDR,..." help:"The feed ports of a service that this one follows. Repeat it for each."`
	NodeKey path            `placeholder:"FILE" help:"The node's key file, from \"keys add node\" (default: none, which serves loopback alone)."`
	CPUs    affinity.CPUSet `name:"cpus" placeholder:"LIST" help:"CPUs on which stages may spin, such as 2-5 (default: the isolated ones)."`

	LogFormat string `enum:"text,json" default:"text" placeholder:"FORMAT" help:"The log on standard error: text, as key=value, or json, an object to a line."`
}

func (*runCommand) Help() string { return example("run --data /var/lib/spindle --cpus 2,3") }

// errLogged ends a command that has given its reason already.
var errLogged = errors.New("see the log")

func (r *runCommand) Run(env *environment) error {
	if r.LogFormat == "text" {
		return r.serve(env)
	}
	env.log = slog.New(slog.NewJSONHandler(os.Stderr, nil))
	slog.SetDefault(env.log) // For what the service and libraries log.
	if err := r.serve(env); err != nil {
		env.log.Error("failed", "error", err.Error())
		return errLogged
	}
	return nil
}

func (r *runCommand) serve(env *environment) error {
	_, c, err := readConfig(r.Config, config.Parse)
	if err != nil {
		return err
	}
	c.Data, c.CPUs = cmp.Or(string(r.Data), c.Data), cmp.Or(r.CPUs, c.CPUs)
	c.Listen, c.Feed, c.Admin = cmp.Or(r.Listen.AddrPort, c.Listen), cmp.Or(r.Feed.AddrPort, c.Feed), cmp.Or(r.Admin.AddrPort, c.Admin)
	c.NodeKey, c.Log = cmp.Or(string(r.NodeKey), besideConfig(r.Config, c.NodeKey)), env.log
	c.Follow = withFollowed(c.Follow, r.Follow)
	if r.Cluster.IsValid() {
		c.Cluster = cmp.Or(c.Cluster, new(config.Cluster))
		c.Cluster.Listen = r.Cluster.AddrPort
	}
	return node.Run(env.ctx, c, env.newService)
}
