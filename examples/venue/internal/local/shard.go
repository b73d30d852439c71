package local

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spindle/spindle/appliance/admin"
)

// Shard is one cluster, or a lone node.
type Shard struct {
	Name  string
	Nodes []*Process // The replicas, and then the witness.

	admins []admin.Node // Of Nodes.
}

func (v *Venue) newShard(shard int, key *admin.Key) (*Shard, error) {
	s := &Shard{Name: ShardName(shard)}
	for i, ports := range v.plan.Nodes[shard] {
		name := nodeName(shard, i)
		file := v.path(shardsDir, name+".toml")
		if err := writeOnce(file, func() ([]byte, error) { return v.plan.nodeConfig(shard, i), nil }); err != nil {
			return nil, err
		}
		s.Nodes = append(s.Nodes, v.newProcess(name, "msg=serving", "spindle", "run", "--config", file, "--data", v.path(shardsDir, name)))
		s.admins = append(s.admins, admin.Node{Addr: ports.port(2), Key: key})
	}
	return s, nil
}

func (p *plan) nodeConfig(shard, node int) []byte {
	ports, witness := p.Nodes[shard][node], node >= len(replicas(p.Nodes[shard]))
	text := fmt.Appendf(nil, "listen = %q\nfeed = %q\nadmin = %q\nnode_key = %q\n", ports.port(0), ports.port(1), ports.port(2), "../"+keyFile("node", nodeName(shard, node)))
	if !witness {
		text = append(text, "keep_whole_journal = true # So that the gateway and the reporter can always catch up.\n"...)
	}
	if !witness && p.Options.Small {
		text = append(text, "segment_mib = 4\n"...)
	}
	if p.Options.Lone {
		return text
	}
	text = fmt.Appendf(text, "\n[cluster]\nlisten = %q\n", ports.port(3))
	if witness {
		text = append(text, "role = \"witness\"\n"...)
	}
	if p.Options.Patient {
		text = append(text, "ack_timeout = \"2s\"\nfailover_timeout = \"3s\"\nstall_timeout = \"1m\"\n"...)
	}
	return text
}

func (v *Venue) startShard(ctx context.Context, s *Shard) error {
	var starts []func() error
	for _, node := range s.Nodes {
		starts = append(starts, func() error { return node.Start(ctx) })
	}
	if err := together(starts...); err != nil {
		return err
	}
	all, err := s.statuses(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(all, func(s admin.Status) bool { return s.Role == admin.Blank }) {
		args := []string{"cluster", "init", "--key", v.path(keyFile("operator", operatorName))}
		for _, node := range s.admins {
			args = append(args, node.Addr.String())
		}
		if err := v.spindle(ctx, args...); err != nil {
			return err
		}
	}
	return s.Settle(ctx)
}

// statuses has the zero Status for a node that does not answer.
func (s *Shard) statuses(ctx context.Context) ([]admin.Status, error) {
	all, errs := make([]admin.Status, len(s.Nodes)), make([]error, len(s.Nodes))
	for i, node := range s.admins {
		if errs[i] = fmt.Errorf("%s is not running", s.Nodes[i].Name); s.Nodes[i].Running() {
			all[i], errs[i] = node.Status(ctx)
		}
	}
	return all, errors.Join(errs...)
}

// primary returns the index of the node that leads the newest epoch, or -1.
func primary(all []admin.Status) int {
	return slices.IndexFunc(all, func(s admin.Status) bool {
		return s.Role == admin.Primary && !slices.ContainsFunc(all, func(other admin.Status) bool { return other.Epoch > s.Epoch })
	})
}

func (s *Shard) await(ctx context.Context, what string, holds func([]admin.Status) bool) ([]admin.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		all, err := s.statuses(ctx)
		if holds(all) {
			return all, nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for shard %s to %s: %w; its nodes say %+v", s.Name, what, errors.Join(context.Cause(ctx), err), all)
		}
	}
}

// Primary waits until a running node is the primary, and returns it.
func (s *Shard) Primary(ctx context.Context) (*Process, error) {
	all, err := s.await(ctx, "have a primary", func(all []admin.Status) bool { return primary(all) >= 0 })
	if err != nil {
		return nil, err
	}
	return s.Nodes[primary(all)], nil
}

// Settle waits until all the nodes agree on a primary, and that every replica is in sync.
func (s *Shard) Settle(ctx context.Context) error {
	_, err := s.await(ctx, "be in sync", func(all []admin.Status) bool {
		return primary(all) >= 0 && !slices.ContainsFunc(all, func(s admin.Status) bool { return !s.Whole || s.Epoch != all[0].Epoch })
	})
	return err
}

// Stop stops the nodes cleanly: the primary after its standby, so that it has nobody to hand over
// to, and the witness last, so that it has a quorum until then.
func (s *Shard) Stop() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	all, _ := s.statuses(ctx) // Any order will do if they do not answer.
	order := slices.Clone(s.Nodes)
	if primary(all) == 0 {
		slices.Reverse(replicas(order))
	}
	for _, node := range order {
		err = errors.Join(err, node.Stop())
	}
	return err
}
