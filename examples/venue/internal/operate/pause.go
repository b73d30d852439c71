// Package operate does an operator's commands on all of a venue's shards at once.
package operate

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/spindle/spindle/appliance/admin"
	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/config"
)

// stepTimeout is how long a replica gets to pause, to catch up with its primary, or to resume.
const stepTimeout = 10 * time.Second

// Replica is what became of one.
type Replica struct {
	Shard string         `json:"shard"`
	Admin netip.AddrPort `json:"admin"`
	// Role, Paused and Committed are what it last said. Role is empty if it never answered.
	Role      admin.Role      `json:"role"`
	Paused    bool            `json:"paused"`
	Committed uint64          `json:"committed"`
	Snapshot  *admin.Snapshot `json:"snapshot,omitempty"`
	Error     string          `json:"error,omitempty"`

	node   admin.Node
	resume bool // Snapshot has tried to pause it.
}

// Replicas are those of every shard.
type Replicas []*Replica

// Find asks each replica for its status. One that does not answer gets an Error, and is left out from then on.
func Find(ctx context.Context, venue *config.Venue) (all Replicas, err error) {
	var key *admin.Key
	if venue.Operator.AdminKey != "" {
		if key, err = admin.LoadKey(venue.Operator.AdminKey); err != nil {
			return nil, fmt.Errorf("[operator] admin_key: %w", err)
		}
	}
	for _, shard := range venue.Shards {
		for _, addr := range shard.Admins {
			all = append(all, &Replica{Shard: shard.Name, Admin: addr, node: admin.Node{Addr: addr, Key: key}})
		}
	}
	all.each(func(r *Replica) error { return r.ask(ctx, admin.Node.Status) })
	return all, nil
}

// each does a step at once on all that have not failed.
func (all Replicas) each(step func(*Replica) error) {
	var running sync.WaitGroup
	for _, r := range all {
		if r.Error == "" {
			running.Go(func() { r.fail(step(r)) })
		}
	}
	running.Wait()
}

func (r *Replica) fail(err error) {
	if err != nil && r.Error != "" {
		r.Error += "; " + err.Error()
	} else if err != nil {
		r.Error = err.Error()
	}
}

func (r *Replica) ask(ctx context.Context, call func(admin.Node, context.Context) (admin.Status, error)) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	status, err := call(r.node, ctx)
	if network, ok := errors.AsType[*net.OpError](err); ok && network.Op == "dial" {
		return fmt.Errorf("no node answers at %v (%w): start it, or correct the shard's admins", r.Admin, network.Err)
	} else if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the node at %v has not answered in time: check its machine and its log", r.Admin)
	} else if err != nil {
		return err
	}
	if status.Service != exchange.Name {
		return fmt.Errorf("the node at %v runs %q, and not the exchange: correct the shard's admins", r.Admin, status.Service)
	}
	r.Role, r.Paused, r.Committed = status.Role, status.Paused, status.Committed
	return nil
}

// Err names the shards on which something has failed.
func (all Replicas) Err() (err error) {
	for _, r := range all {
		if r.Error != "" {
			err = errors.Join(err, fmt.Errorf("shard %s: %s", r.Shard, r.Error))
		}
	}
	return err
}

// Pause pauses standbys too, so that a failover does not end it.
func (all Replicas) Pause(ctx context.Context) {
	all.each(func(r *Replica) error { return r.ask(ctx, admin.Node.Pause) })
}

// Resume ends their pauses.
func (all Replicas) Resume(ctx context.Context) {
	all.each(func(r *Replica) error { return r.ask(ctx, admin.Node.Resume) })
}

// Snapshot pauses all, and has each take a snapshot while none trades. Then it resumes those that
// it has paused, even if ctx has ended. With stay it leaves them paused, unless something failed.
func (all Replicas) Snapshot(ctx context.Context, stay bool) {
	regardless := context.WithoutCancel(ctx) // A pause that was cut short might take effect after its resume.
	all.each(func(r *Replica) error {
		r.resume = !r.Paused
		return r.ask(regardless, admin.Node.Pause)
	})
	ends := map[string]uint64{}
	for _, r := range all {
		if r.Error == "" && r.Role == admin.Primary {
			ends[r.Shard] = max(ends[r.Shard], r.Committed)
		}
	}
	all.each(func(r *Replica) error {
		end, led := ends[r.Shard]
		if !led {
			return fmt.Errorf("%v took no snapshot, because no primary was paused: see `venue spindle status` there", r.Admin)
		}
		return r.snapshot(ctx, end)
	})
	all.each(func(r *Replica) error { return r.checkPaused(ctx) })
	if stay && all.Err() == nil {
		return
	}
	var resuming sync.WaitGroup
	for _, r := range slices.DeleteFunc(slices.Clone(all), func(r *Replica) bool { return !r.resume }) {
		resuming.Go(func() {
			if err := r.ask(regardless, admin.Node.Resume); err != nil {
				r.fail(fmt.Errorf("%v may still be paused, so run `venue resume`: %w", r.Admin, err))
			}
		})
	}
	resuming.Wait()
}

// snapshot first waits until the replica knows that its primary's last input is committed.
func (r *Replica) snapshot(ctx context.Context, end uint64) error {
	for deadline := time.Now().Add(stepTimeout); r.Committed < end; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("%v took no snapshot, because it is %d inputs behind its primary: try again once it is in sync", r.Admin, end-r.Committed)
		}
		if err := r.ask(ctx, admin.Node.Status); err != nil {
			return err
		}
	}
	taken, err := r.node.Snapshot(ctx)
	if err == nil {
		r.Snapshot = &taken
	}
	return err
}

func (r *Replica) checkPaused(ctx context.Context) error {
	if err := r.ask(ctx, admin.Node.Status); err != nil || r.Paused {
		return err
	}
	return fmt.Errorf("%v was restarted or resumed meanwhile, so the snapshots may not be of one moment: take them again", r.Admin)
}
