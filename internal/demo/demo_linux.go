// Package demo trades through a node that is killed halfway, and audits the result.
package demo

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/spindle/spindle/appliance"
	"github.com/spindle/spindle/internal/child"
	"github.com/spindle/spindle/internal/load"
	"github.com/spindle/spindle/internal/orders"
	"github.com/spindle/spindle/netpath/client"
)

// MinOrders is the shortest flow that has orders on both sides of the kill.
const MinOrders = 4

// Watcher is told how a demo goes, on the goroutine that runs it.
type Watcher interface {
	Started(appliance.Status)
	Progress(acknowledged int)
	Killed(acknowledged int)
}

// Result is the load's result, and what an audit of the journal found.
type Result struct {
	load.Result
	Lost       int `json:"lost"`
	Duplicated int `json:"duplicated"`
	// FailoverMs is the time from the kill to the first reply of the restarted node.
	FailoverMs float64 `json:"failover_ms"`
}

// Run starts this program as a node in a temporary folder, and removes both afterwards.
func Run(ctx context.Context, flow orders.Flow, w Watcher) (r Result, err error) {
	program, err := os.Executable()
	if err != nil {
		return r, err
	}
	dir, err := scratchDir()
	if err != nil {
		return r, fmt.Errorf("make a data directory: %w: set TMPDIR to a folder that you may write to", err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	config := filepath.Join(dir, "demo.toml")
	if err := os.WriteFile(config, []byte("keep_whole_journal = true # For the audit.\n"), 0o600); err != nil {
		return r, err
	}
	data := filepath.Join(dir, "data")
	d := &demo{node: child.OnLoopback(program, "--data", data, "--config", config), watcher: w, killAt: flow.Count / 2}
	defer d.node.Kill()
	if err := d.start(ctx); err != nil {
		return r, err
	}
	if err := flow.Each(func(s orders.Source) error { return d.trade(ctx, s, flow.Count) }); err != nil {
		return r, err
	}
	if err := d.node.Stop(); err != nil {
		return r, err
	}
	err = flow.Each(func(s orders.Source) error { return d.result.audit(ctx, data, s) })
	return d.result, err
}

// scratchDir prefers /var/tmp, because /tmp is often in memory and so cannot show direct I/O.
func scratchDir() (string, error) {
	if os.Getenv("TMPDIR") == "" {
		if dir, err := os.MkdirTemp("/var/tmp", "spindle-demo-"); err == nil {
			return dir, nil
		}
	}
	return os.MkdirTemp("", "spindle-demo-")
}

type demo struct {
	node    *child.Node
	watcher Watcher
	result  Result

	killAt   int
	killedAt time.Time
	// oldReplies is the most that the killed node can have answered.
	oldReplies int
}

func (d *demo) start(ctx context.Context) error {
	if err := d.node.Start(); err != nil {
		return err
	}
	status, err := (appliance.Remote{Admin: d.node.Admin}).Status(ctx)
	if err == nil {
		d.watcher.Started(status)
	}
	return err
}

func (d *demo) trade(ctx context.Context, source orders.Source, count int) (err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	window := min(load.DefaultWindow, count/MinOrders) // So that even a short flow outlasts the kill.
	d.result.Result, err = load.Run(ctx, source, load.Options{
		Session: client.Options{Addrs: []netip.AddrPort{d.node.Listen}, Window: window},
		Trades:  io.Discard, // Read all the same, to show that the feed has no gap.
		Progress: func(acknowledged int) {
			if err := d.disturb(acknowledged, window); err != nil {
				fail(err)
			}
			d.watcher.Progress(acknowledged)
		},
	})
	return err
}

// disturb kills and restarts the node halfway, and times the outage.
func (d *demo) disturb(acknowledged, window int) error {
	switch {
	case d.killedAt.IsZero() && acknowledged >= d.killAt:
		d.killedAt, d.oldReplies = time.Now(), acknowledged+window-1
		d.node.Kill()
		d.watcher.Killed(acknowledged)
		return d.node.Start()
	case !d.killedAt.IsZero() && d.result.FailoverMs == 0 && acknowledged > d.oldReplies:
		d.result.FailoverMs = float64(time.Since(d.killedAt).Microseconds()/100) / 10
	}
	return nil
}
