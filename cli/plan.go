package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/spindle/spindle/affinity"
	"github.com/spindle/spindle/appliance"
)

type planCommand struct {
	Sysroot path            `placeholder:"DIR" help:"Plan for the machine whose /sys and /proc are copied here."`
	Config  path            `placeholder:"FILE" help:"Apply this configuration's cpus, max_spinners and threads."`
	CPUs    affinity.CPUSet `name:"cpus" placeholder:"LIST" help:"Spin only on these CPUs."`
	NIC     string          `name:"nic" placeholder:"NAME" help:"Stay on this interface's NUMA node (default: the first that has one)."`
	jsonFlag
}

type planReport struct {
	Cores        [][]int           `json:"cores"`
	Housekeeping []int             `json:"housekeeping"`
	Threads      []affinity.Thread `json:"threads"`
	Profile      string            `json:"profile"`
	Cmdline      string            `json:"cmdline"`
	Warnings     []string          `json:"warnings"`
}

func (*planCommand) Help() string { return example("plan --sysroot captures/rack-7") }

func (p *planCommand) Run(*environment) error {
	_, c, err := readConfig(p.Config, appliance.ParseConfig)
	if err != nil {
		return err
	}
	topology, err := affinity.Discover(string(p.Sysroot))
	if err != nil {
		return err
	}
	if err := checkNIC(topology, p.NIC); err != nil {
		return err
	}
	c.CPUs = cmp.Or(p.CPUs, c.CPUs)
	request := appliance.PlanRequest(c)
	request.Dedicated, request.NIC = true, p.NIC
	plan, err := affinity.NewPlan(topology, request)
	if err != nil {
		return err
	}
	result := planReport{topology.Cores(), plan.Housekeeping.CPUs(), plan.Threads, "base", plan.Cmdline(), append([]string{}, plan.Warnings...)}
	return report(p.jsonFlag, result, func(w io.Writer, r planReport) {
		_ = plan.Draw(w, topology) // report notices a failed write.
		if r.Cmdline != "" {
			fmt.Fprintf(w, "\nKernel command line:\n  %s\n", r.Cmdline)
		}
	})
}

func checkNIC(t *affinity.Topology, name string) error {
	var names []string
	for _, nic := range t.NICs {
		names = append(names, nic.Name)
	}
	if name != "" && !slices.Contains(names, name) {
		return fmt.Errorf("the machine has no interface %q: choose among %q", name, names)
	}
	return nil
}
