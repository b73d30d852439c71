package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/appliance/node"
	"github.com/spindle/spindle/internal/benchmarks"
	"github.com/spindle/spindle/internal/benchmarks/acceptbench"
	"github.com/spindle/spindle/internal/benchmarks/rig"
	"github.com/spindle/spindle/internal/tuning"
)

type benchAcceptCommand struct {
	Time   time.Duration `default:"10s" help:"How long to watch each isolated CPU, and the disk."`
	Config path          `placeholder:"FILE" help:"On this machine: try the addresses, packet path and tuning of this configuration. Stop its node first."`
	Dir    path          `default:"." placeholder:"DIR" help:"On this machine: measure the disk of this folder (default: here)."`
	placeFlags
	jsonFlag
}

type acceptReport struct {
	Fit    bool                  `json:"fit"`
	Checks []acceptbench.Verdict `json:"checks"`
}

func (*benchAcceptCommand) Help() string {
	return "It checks zero-copy, the tuning, the isolated cores and the disk's flushes, and fails unless all are fit.\n\n" +
		example("bench accept --admin 10.0.0.5:7402 --time 1m")
}

func (c *benchAcceptCommand) Run(env *environment) error {
	inspect := c.inspectHere
	if c.Admin.IsValid() {
		inspect = c.inspectNode
	}
	status, findings, err := inspect(env)
	if err != nil {
		return err
	}
	measured, err := c.measure(env, benchmarks.Request{Suite: "accept", Rounds: 1, Time: c.Time}, c.Dir)
	if err != nil {
		return err
	}
	r := acceptReport{Checks: append([]acceptbench.Verdict{judgePath(status), judgeTuning(findings)}, measured.Accept...)}
	var unfit []string
	for _, v := range r.Checks {
		if !v.Fit {
			unfit = append(unfit, v.Check)
		}
	}
	r.Fit = len(unfit) == 0
	err = report(c.jsonFlag, r, func(w io.Writer, r acceptReport) {
		for _, v := range r.Checks {
			fmt.Fprintf(w, "%s\t%s\t%s\n", choose(v.Fit, "fit", "NOT FIT"), v.Check, printable(v.Reason))
		}
	})
	if err == nil && !r.Fit {
		err = fmt.Errorf("the server is not fit: %s", strings.Join(unfit, ", "))
	}
	return err
}

func (c *benchAcceptCommand) inspectNode(env *environment) (s adminapi.Status, _ []tuning.Finding, _ error) {
	if c.Config != "" {
		return s, nil, errors.New("a booted node goes by its own configuration: leave out --config")
	}
	node, err := clientWith(c.Admin, c.Key)
	if err == nil {
		_, err = node.Host(env.ctx)
	}
	if err == nil {
		s, err = node.Status(env.ctx)
	}
	if err != nil {
		return s, nil, err
	}
	tuned, err := node.CheckTuning(env.ctx)
	return s, tuned.Findings, err
}

// inspectHere starts a node without data, since only binding a socket shows whether it gets zero-copy.
func (c *benchAcceptCommand) inspectHere(env *environment) (s adminapi.Status, _ []tuning.Finding, err error) {
	_, cfg, err := readConfig(c.Config, config.Parse)
	if err != nil {
		return s, nil, err
	}
	err = rig.InScratch(string(c.Dir), func(scratch string) (err error) {
		s, err = c.tryNode(env, cfg, scratch)
		return err
	})
	if err != nil {
		return s, nil, err
	}
	flags := tuningFlags{profileFlags: profileFlags{Config: c.Config}}
	for _, nic := range s.NICs {
		if nic.Queues > 0 {
			flags.NICs = append(flags.NICs, nic.Name)
		}
	}
	t, err := flags.tuning()
	if err != nil {
		return s, nil, err
	}
	findings, err := t.Check()
	return s, findings, err
}

// tryNode takes free ports, so that no client finds it.
func (c *benchAcceptCommand) tryNode(env *environment, cfg config.Config, scratch string) (s adminapi.Status, _ error) {
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	listen := netip.AddrPortFrom(cmp.Or(cfg.Listen.Addr(), loopback), 0)
	n, err := node.Start(env.ctx, config.Config{
		Data: scratch, SegmentMiB: 1, Listen: listen, Feed: listen, Admin: netip.AddrPortFrom(loopback, 0), MoreAddresses: cfg.MoreAddresses,
		PacketPath: cfg.PacketPath, VLAN: cfg.VLAN, NodeKey: besideConfig(c.Config, cfg.NodeKey), Auth: cfg.Auth, Log: env.log,
	}, env.newService)
	if err != nil {
		return s, err
	}
	s = n.Status()
	return s, n.Stop()
}

func judgePath(s adminapi.Status) acceptbench.Verdict {
	v := acceptbench.Verdict{Check: "zero-copy", Fit: s.PacketPath == "xdp-zero-copy", Reason: "the packet path is " + s.PacketPath + "."}
	for _, nic := range s.NICs {
		v.Reason = strings.TrimSpace(v.Reason + " " + nic.Shortfall)
	}
	if s.PacketPath == "udp" && strings.HasSuffix(v.Reason, "udp.") {
		v.Reason += ` Listen on a NIC's address, with packet_path = "xdp".`
	}
	return v
}

func judgeTuning(findings []tuning.Finding) acceptbench.Verdict {
	knobs := map[tuning.State][]string{}
	for _, f := range findings {
		if !slices.Contains(knobs[f.State], f.Knob) {
			knobs[f.State] = append(knobs[f.State], f.Knob)
		}
	}
	v := acceptbench.Verdict{Check: "tuning", Fit: len(knobs[tuning.Drift]) == 0 && len(knobs[tuning.OK]) > 0}
	v.Reason = fmt.Sprintf("%d knobs are in effect, %d absent and %d refused", len(knobs[tuning.OK]), len(knobs[tuning.Absent]), len(knobs[tuning.Refused]))
	if drifted := knobs[tuning.Drift]; len(drifted) > 0 {
		v.Reason += "; `tune check` says why these are not: " + strings.Join(drifted, ", ")
	}
	return v
}
