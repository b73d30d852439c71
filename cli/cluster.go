package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spindle/spindle/appliance"
)

type clusterCommands struct {
	Init       clusterInitCommand `cmd:"" help:"Make a cluster of running nodes."`
	Switchover switchoverCommand  `cmd:"" help:"Have the primary hand over to a standby."`
}

// waitFlag is embedded in each command that waits for a node to catch up.
type waitFlag struct {
	Timeout time.Duration `default:"10m" help:"How long to wait for the effect."`
}

func (f waitFlag) Validate() error {
	if f.Timeout <= 0 {
		return fmt.Errorf("--timeout is %v: give a time above zero, such as 30s", f.Timeout)
	}
	return nil
}

// await runs a change, tells at most once a second what it waits for, and reports the cluster after it.
func (f waitFlag) await(env *environment, format jsonFlag, change func(context.Context, appliance.Progress) (appliance.Status, error)) error {
	ctx, cancel := context.WithTimeoutCause(env.ctx, f.Timeout, fmt.Errorf("--timeout is %v", f.Timeout))
	defer cancel()
	latest := make(chan string, 1)
	go func() {
		for second := time.Tick(time.Second); ctx.Err() == nil; {
			if <-second; len(latest) > 0 {
				fmt.Fprintf(os.Stderr, "Waiting for %s.\n", <-latest)
			}
		}
	}()
	status, err := change(ctx, func(waitingFor string) {
		select {
		case <-latest:
		default:
		}
		latest <- waitingFor
	})
	if err != nil {
		return err
	}
	return report(format, status, describeChange)
}

func describeChange(w io.Writer, s appliance.Status) {
	describeCluster(w, s.Cluster)
	describeMembers(w, s.Cluster)
	list(w, "Alarms:", s.Alarms)
}

type clusterInitCommand struct {
	Nodes []address `arg:"" name:"admin" help:"The nodes' admin ports. The first becomes the primary and may have a lone node's data; the others must be blank."`
	adminKeyFlag
	waitFlag
	jsonFlag
}

func (*clusterInitCommand) Help() string {
	return "If it is interrupted, run it again.\n\n" + example("cluster init 10.0.0.5:7402 10.0.0.6:7402 10.0.0.7:7402")
}

func (c *clusterInitCommand) Run(env *environment) error {
	var nodes []appliance.Remote
	for _, admin := range c.Nodes {
		nodes = append(nodes, c.remote(admin))
	}
	return c.await(env, c.jsonFlag, func(ctx context.Context, progress appliance.Progress) (appliance.Status, error) {
		return appliance.InitCluster(ctx, nodes, progress)
	})
}

type switchoverCommand struct {
	Name string `arg:"" optional:"" help:"The standby (default: the one in sync with the highest priority)."`
	remoteFlag
	jsonFlag
}

func (*switchoverCommand) Help() string { return example("cluster switchover b --admin 10.0.0.5:7402") }

func (c *switchoverCommand) Run(env *environment) error {
	switched, err := c.node().Switchover(env.ctx, c.Name)
	if err != nil {
		return err
	}
	return report(c.jsonFlag, switched, func(w io.Writer, s appliance.Switched) {
		fmt.Fprintf(w, "%s has taken over from %s, in epoch %d. Requests waited for about %.0f ms.\n", s.To, s.From, s.Epoch, s.GapMs)
	})
}
