package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spindle/spindle/tuning"
)

type tuneCheckCommand struct {
	tuningFlags
	jsonFlag
}

type tuneCheckReport struct {
	Profile  string           `json:"profile"`
	Cmdline  string           `json:"cmdline"`
	Drift    bool             `json:"drift"`
	Findings []tuning.Finding `json:"findings"`
	Warnings []string         `json:"warnings"`
}

func (*tuneCheckCommand) Help() string { return example("tune check --config node.toml --nic eth0") }

func (c *tuneCheckCommand) Run(*environment) error {
	t, err := c.tuning()
	if err != nil {
		return err
	}
	findings, checkErr := t.Check()
	rivals, rivalsErr := t.Rivals()
	if err := cmp.Or(checkErr, rivalsErr); err != nil {
		return err
	}
	result := tuneCheckReport{t.Profile.Name, t.Cmdline(), tuning.Drifted(findings), findings, append(notices(t.Profile), rivals...)}
	err = report(c.jsonFlag, result, func(w io.Writer, r tuneCheckReport) {
		fmt.Fprintf(w, "Profile: %s\n", r.Profile)
		describeFindings(w, r.Findings)
		list(w, "Warnings:", r.Warnings)
	})
	if err == nil && result.Drift {
		return errors.New("the machine is not tuned as its profile wants: `spindle tune apply` shows what to change")
	}
	return err
}

// describeFindings ends with the drift, where a terminal leaves it in view.
func describeFindings(w io.Writer, findings []tuning.Finding) {
	for _, group := range []struct {
		state tuning.State
		title string
	}{
		{tuning.OK, "In effect"},
		{tuning.Absent, "Absent, which is not drift"},
		{tuning.Refused, "Refused by the kernel, which is not drift"},
		{tuning.Drift, "Drift"},
	} {
		if slices.ContainsFunc(findings, func(f tuning.Finding) bool { return f.State == group.state }) {
			fmt.Fprintf(w, "\n%s:\n", group.title)
		}
		for _, f := range findings {
			if f.State != group.state {
				continue
			}
			fmt.Fprintf(w, "  %s\twanted %s, actual %s, in %s\n  \twhy: %s\n", f.Knob, orNothing(f.Wanted), orNothing(f.Actual), places(f.Where), f.Reason)
			if f.Note != "" {
				fmt.Fprintf(w, "  \tbut: %s\n", f.Note)
			}
		}
	}
}

func orNothing(value string) string { return cmp.Or(value, "nothing") }

func places(where []string) string {
	if len(where) == 1 {
		return where[0]
	}
	return fmt.Sprintf("%s and %d more", where[0], len(where)-1)
}
