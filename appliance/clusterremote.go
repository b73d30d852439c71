package appliance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spindle/spindle/ha"
)

const (
	// electionPatience is how long a command waits for there to be a primary.
	electionPatience = 3 * time.Second
	statusEvery      = 20 * time.Millisecond
)

// Progress is told what a command waits for, whenever that changes. It may be nil.
type Progress func(waitingFor string)

func (r Remote) at(m ha.Member) Remote { return Remote{m.Admin, r.TLS} }

// member is Status for a node that must have [cluster].
func (r Remote) member(ctx context.Context) (Status, error) {
	s, err := r.Status(ctx)
	if err == nil && s.Cluster == nil {
		err = fmt.Errorf("the node at %v: %w", r.Admin, errLoneNode)
	}
	return s, err
}

// Primary returns the primary of the node's cluster, and its status. It waits out an election.
func (r Remote) Primary(ctx context.Context) (Remote, Status, error) {
	for began := time.Now(); ; {
		s, err := r.member(ctx)
		switch {
		case err != nil || s.Role == Primary:
			return r, s, err
		case s.Role == Blank || s.Role == Removed:
			return r, s, fmt.Errorf("the node at %v is %s: give a member's address with --admin", r.Admin, s.Role)
		}
		err = fmt.Errorf("%s hears no primary: `status` on each replica says why", s.Cluster.Name)
		if m := s.Cluster.Named(s.Cluster.Primary); m != nil {
			primary := r.at(m.Member)
			if s, err = primary.member(ctx); err == nil && s.Cluster.ID == m.ID && s.Role == Primary {
				return primary, s, nil
			}
			err = errors.Join(fmt.Errorf("the primary, %s, is not found at %v: give its admin address as it is reached from here", m.Name, m.Admin), err)
		}
		if time.Since(began) > electionPatience || !rest(ctx, statusEvery) {
			return r, s, err
		}
	}
}

// rest reports whether ctx has lasted.
func rest(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// InitCluster makes a cluster of running nodes. The first may have a lone node's data, and the others
// must be blank. It returns the primary's status once every replica is in sync, and may be called
// again if it was interrupted.
func InitCluster(ctx context.Context, nodes []Remote, progress Progress) (Status, error) {
	all, err := checkFounders(ctx, nodes)
	if err != nil {
		return Status{}, err
	}
	if first := all[0]; first.Lineage == 0 {
		if _, err := post[Status](ctx, nodes[0], "/cluster/init", order{For: first.ID}); err != nil {
			return Status{}, err
		}
	}
	primary, s, err := nodes[0].Primary(ctx)
	var ids []ha.ID
	for _, c := range all {
		if ids = append(ids, c.ID); err == nil && !s.Cluster.has(c.ID) {
			s, err = post[Status](ctx, primary, "/cluster/add", order{For: s.Cluster.ID, Add: c.Member})
		}
	}
	if err != nil {
		return s, err
	}
	return primary.settle(ctx, ids, progress)
}

func (c *ClusterStatus) has(id ha.ID) bool {
	return slices.ContainsFunc(c.Members, func(m MemberStatus) bool { return m.ID == id })
}

// checkFounders looks at every node before any is changed.
func checkFounders(ctx context.Context, nodes []Remote) (all []*ClusterStatus, err error) {
	if len(nodes) == 0 || len(nodes) > ha.MaxMembers {
		return nil, fmt.Errorf("there are %d addresses: give from 1 to %d", len(nodes), ha.MaxMembers)
	}
	for i, node := range nodes {
		s, err := node.member(ctx)
		if err != nil {
			return nil, err
		}
		c := s.Cluster
		if slices.ContainsFunc(all, func(o *ClusterStatus) bool { return o.ID == c.ID || o.Name == c.Name || o.Link == c.Link }) {
			return nil, fmt.Errorf("%s, with its link at %v, is given twice: give each node once, with a name and an address of its own", c.Name, c.Link)
		}
		if all = append(all, c); i > 0 && (c.Lineage == 0 || c.Lineage != all[0].Lineage) && !all[0].has(c.ID) {
			if err := checkBlank(c); err != nil {
				return nil, err
			}
		}
	}
	first := all[0]
	for _, m := range first.Members {
		if !slices.ContainsFunc(all, func(c *ClusterStatus) bool { return c.ID == m.ID }) {
			return nil, fmt.Errorf("%s is in another cluster, with %s: use `cluster add` to enlarge that one", first.Name, m.Name)
		}
	}
	if first.Lineage == 0 && first.Role != ha.Replica {
		return nil, fmt.Errorf("%s is a %v: give a replica first", first.Name, first.Role)
	}
	return all, nil
}

func checkBlank(c *ClusterStatus) error {
	switch {
	case c.Lineage != 0:
		return fmt.Errorf("%s is in another cluster, of lineage %v: restart it with an empty data directory, and keep the old one", c.Name, c.Lineage)
	case c.Held != 0:
		return fmt.Errorf("%s has inputs of its own: restart it with an empty data directory, or give it first to `cluster init`", c.Name)
	}
	return nil
}

// settle waits until the votes are as they should be, and some members have caught up.
func (r Remote) settle(ctx context.Context, ids []ha.ID, progress Progress) (Status, error) {
	for shown := "the primary"; ; rest(ctx, statusEvery) {
		_, s, err := r.Primary(ctx)
		if ctx.Err() != nil {
			return s, fmt.Errorf("gave up waiting for %s (%w): the cluster goes on with it, and `status` shows how far it is", shown, context.Cause(ctx))
		} else if err != nil {
			return s, err
		}
		waiting := s.Cluster.waitingFor(ids)
		if waiting == "" {
			return s, nil
		}
		if waiting != shown && progress != nil {
			progress(waiting)
		}
		shown = waiting
	}
}

// followerSlack is how many inputs a follower may lag and count as caught up, since under load it always does.
const followerSlack = 1 << 16

func (c *ClusterStatus) waitingFor(ids []ha.ID) string {
	for _, m := range c.Members {
		switch {
		case !slices.Contains(ids, m.ID):
		case !m.Answers:
			return fmt.Sprintf("%s to answer at %v", m.Name, m.Link)
		case m.Role == ha.Replica && !m.InSync, m.Role == ha.Follower && m.Lag > followerSlack:
			return fmt.Sprintf("%s to catch up, %d inputs behind", m.Name, m.Lag)
		}
	}
	if !c.Settled {
		return "the votes to be given out"
	}
	return ""
}

// Switchover has the primary hand over to a standby, or with no name to the best.
func (r Remote) Switchover(ctx context.Context, name string) (Switched, error) {
	primary, s, err := r.Primary(ctx)
	if err != nil {
		return Switched{}, err
	}
	return post[Switched](ctx, primary, "/cluster/switchover", order{For: s.Cluster.ID, Name: name})
}
