package cli

import (
	"cmp"

	"github.com/spindle/spindle/affinity"
	"github.com/spindle/spindle/appliance"
)

type runCommand struct {
	Config path            `placeholder:"FILE" help:"Configuration in TOML. Flags override it."`
	Data   path            `placeholder:"DIR" help:"Where the journal is kept (default: spindle-data)."`
	Listen address         `placeholder:"ADDR" help:"Where requests arrive, by UDP (default: ${listen})."`
	Feed   address         `placeholder:"ADDR" help:"Where subscribers ask for events, by UDP (default: port 7401 of --listen's host)."`
	Admin  address         `placeholder:"ADDR" help:"Where status is served, by TCP (default: ${admin})."`
	CPUs   affinity.CPUSet `name:"cpus" placeholder:"LIST" help:"CPUs on which stages may spin, such as 2-5 (default: the isolated ones)."`
}

func (*runCommand) Help() string { return example("run --data /var/lib/spindle --cpus 2,3") }

func (r *runCommand) Run(env *environment) error {
	_, c, err := readConfig(r.Config, appliance.ParseConfig)
	if err != nil {
		return err
	}
	c.Data, c.CPUs = cmp.Or(string(r.Data), c.Data), cmp.Or(r.CPUs, c.CPUs)
	c.Listen, c.Feed, c.Admin = cmp.Or(r.Listen.AddrPort, c.Listen), cmp.Or(r.Feed.AddrPort, c.Feed), cmp.Or(r.Admin.AddrPort, c.Admin)
	c.Log = env.log
	return appliance.Run(env.ctx, c, env.newService)
}
