package cli

import (
	"fmt"
	"io"

	"github.com/spindle/spindle/affinity"
)

type planCommand struct {
	tuningFlags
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
	t, err := p.tuning()
	if err != nil {
		return err
	}
	warnings := append(notices(t.Profile), t.Plan.Warnings...)
	result := planReport{t.Topology.Cores(), t.Plan.Housekeeping.CPUs(), t.Plan.Threads, t.Profile.Name, t.Cmdline(), warnings}
	return report(p.jsonFlag, result, func(w io.Writer, r planReport) {
		_ = t.Plan.Draw(w, t.Topology) // report notices a failed write.
		fmt.Fprintf(w, "\nProfile: %s\n", r.Profile)
		if t.Profile.Notice != "" {
			fmt.Fprintf(w, "  %s\n", t.Profile.Notice)
		}
		if r.Cmdline != "" {
			fmt.Fprintf(w, "\nKernel command line:\n  %s\n", r.Cmdline)
		}
	})
}
