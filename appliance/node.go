// Package appliance wires a service into a node: the journal, the packet path, the stages on
// their threads, and the admin port. Package cli puts commands in front of it.
package appliance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/spindle/spindle/appliance/internal/pipeline"
	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/journal"
	"github.com/spindle/spindle/netpath"
)

// drainTimeout is how long Stop waits for the inputs in flight.
const drainTimeout = 5 * time.Second

// Node is a running service.
type Node struct {
	config   Config
	service  string
	admin    *adminServer
	path     netpath.Path
	report   netpath.Report
	state    *pipeline.State
	threads  *threads
	pipeline *pipeline.Pipeline

	alive context.Context // Ends with the fault, if a stage meets one.
	fail  context.CancelCauseFunc
	undo  []func() error
}

// Start recovers a new instance of a service from its journal, and serves it. ctx bounds the
// recovery alone. If any stage is pinned, the process's other threads leave its CPU for good.
func Start(ctx context.Context, c Config, s service.Service) (*Node, error) {
	n := &Node{config: c.withDefaults(loopback), service: s.Name()}
	n.alive, n.fail = context.WithCancelCause(context.Background())
	steps := []func() error{
		n.config.checkExposure, n.openPath, n.openAdmin, n.planThreads,
		func() error { return n.recover(ctx, s) },
		n.startStages,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, errors.Join(err, n.release())
		}
	}
	n.admin.serve(n.Status)
	return n, nil
}

func (n *Node) openPath() (err error) {
	options := netpath.Options{Requests: n.config.Listen, Feed: n.config.Feed, XDP: n.config.PacketPath == XDP}
	if n.path, n.report, err = netpath.Open(options); err == nil {
		n.undo = append(n.undo, n.path.Close)
	}
	return err
}

func (n *Node) openAdmin() (err error) {
	if n.admin, err = listenAdmin(n.config.Admin); err == nil {
		n.undo = append(n.undo, n.admin.close)
	}
	return err
}

func (n *Node) planThreads() (err error) {
	if n.threads, err = newThreads(n.config, n.report.Interface, n.path.Descriptors()); err == nil {
		n.undo = append(n.undo, n.threads.close)
	}
	return err
}

func (n *Node) recover(ctx context.Context, s service.Service) (err error) {
	options := journal.Options{RequireDirect: n.config.RequireDirectIO}
	if n.state, err = pipeline.Recover(ctx, n.config.Data, options, s, wallClock()); err == nil {
		n.undo = append(n.undo, n.state.Log.Close)
	}
	return err
}

func wallClock() int64 { return time.Now().UnixNano() }

func (n *Node) startStages() error {
	networks, err := n.feedNetworks()
	if err != nil {
		return err
	}
	n.pipeline, err = pipeline.New(pipeline.Parts{
		State: n.state, Path: n.path, Clock: wallClock, FeedNetworks: networks, Waiters: n.threads.waiters(), Fail: n.fail,
	})
	if err != nil {
		return err
	}
	n.undo = append(n.undo, func() error {
		n.pipeline.Abandon()
		n.threads.stop()
		return nil
	})
	return n.threads.start(n.pipeline)
}

// feedNetworks are the configured ones, or else those that the feed's address is attached to.
func (n *Node) feedNetworks() ([]netip.Prefix, error) {
	feed := n.config.Feed.Addr()
	if n.config.FeedNetworks != nil || feed.IsLoopback() {
		return n.config.FeedNetworks, nil
	}
	addrs, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("find the feed's network: %w: set feed_networks in the configuration", err)
	}
	var attached []netip.Prefix
	for _, addr := range addrs {
		if p, err := netip.ParsePrefix(addr.String()); err == nil && (feed.IsUnspecified() || p.Addr() == feed) {
			attached = append(attached, p.Masked())
		}
	}
	return attached, nil
}

// Failed is closed when the node has met a fault. Stop returns it.
func (n *Node) Failed() <-chan struct{} { return n.alive.Done() }

// Stop answers the inputs in flight, and releases everything. Call it once.
func (n *Node) Stop() error {
	ctx, cancel := context.WithTimeout(n.alive, drainTimeout)
	defer cancel()
	err := n.pipeline.Drain(ctx)
	if fault := context.Cause(n.alive); fault != nil {
		err = fault
	} else if err != nil {
		err = fmt.Errorf("inputs were still in flight after %v, and their clients will resend them: %w", drainTimeout, err)
	}
	return errors.Join(err, n.release())
}

func (n *Node) release() (err error) {
	for _, undo := range slices.Backward(n.undo) {
		err = errors.Join(err, undo())
	}
	n.undo = nil
	return err
}
