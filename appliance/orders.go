package appliance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spindle/spindle/appliance/internal/pipeline"
	"github.com/spindle/spindle/ha"
)

// orderTimeout is how long a node waits for the effect of an order.
const orderTimeout = 10 * time.Second

// order is a command to one node, as it travels. Its path is the verb.
type order struct {
	// For is the node that is meant, since an admin address on loopback may lead to another.
	For  ha.ID     `json:"for"`
	Name string    `json:"name,omitempty"`
	Add  ha.Member `json:"add,omitzero"`
}

// Switched describes a switchover.
type Switched struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Epoch uint64 `json:"epoch"`
	// GapMs runs from when the old primary stopped taking requests until it had the new one's first input.
	GapMs float64 `json:"gap_ms"`
}

var errLoneNode = errors.New("it is a lone node: restart it with --cluster, or with [cluster] in its configuration")

// obeying lets one order through at a time, to a member that it is meant for.
func obeying[Result adminResult](n *Node, do func(context.Context, order, *pipeline.View) (Result, error)) func(context.Context, order) (Result, error) {
	return func(ctx context.Context, o order) (result Result, err error) {
		if n.member == nil {
			return result, errLoneNode
		}
		if !n.member.ordered.TryLock() {
			return result, errors.New("it is carrying out another command: wait for that")
		}
		defer n.member.ordered.Unlock()
		ctx, cancel := context.WithTimeoutCause(ctx, orderTimeout, fmt.Errorf("it has not happened within %v, and still may: see `status`", orderTimeout))
		defer cancel()
		v := n.view()
		if o.For != v.Self.ID {
			return result, fmt.Errorf("it is %s, and the command is for another node: see `status`, and give that node's admin address", v.Self.Name)
		}
		return do(ctx, o, v)
	}
}

// carryOut starts something on the protocol's thread, and waits for its effect.
func (n *Node) carryOut(ctx context.Context, start func(*ha.Node) error, done func(*pipeline.View) bool) (Status, error) {
	err := n.pipeline.Command(ctx, start)
	if err == nil {
		_, err = n.await(ctx, done)
	}
	return n.Status(), err
}

func (n *Node) found(ctx context.Context, _ order, v *pipeline.View) (Status, error) {
	if v.Record.Lineage != 0 || v.Identity.Lineage != 0 {
		return Status{}, errors.New("it is in a cluster already")
	}
	return n.newLineage(ctx)
}

func (n *Node) newLineage(ctx context.Context) (Status, error) {
	lineage := ha.ID(rand.Uint64() | 1)
	return n.carryOut(ctx, func(node *ha.Node) error { return node.Force(lineage) }, func(v *pipeline.View) bool {
		return v.Record.Lineage == lineage && leads(v)
	})
}

// leads reports whether a node is the primary, and takes requests if its settings let it.
func leads(v *pipeline.View) bool { return v.Serving || v.Intake.NoStandby }

func memberNamed(r *ha.Record, name string) (ha.ID, error) {
	var names []string
	for _, m := range r.Members {
		names = append(names, m.Name)
	}
	if i := slices.Index(names, name); i >= 0 {
		return r.Members[i].ID, nil
	}
	return 0, fmt.Errorf("no member is named %.80q: choose among %q", name, names)
}

func (n *Node) edit(ctx context.Context, o order, v *pipeline.View) (Status, error) {
	return n.carryOut(ctx, func(node *ha.Node) error { return node.Edit(0, o.Add) }, func(v *pipeline.View) bool {
		return v.Record.Member(o.Add.ID) != nil
	})
}

func (n *Node) switchover(ctx context.Context, o order, before *pipeline.View) (_ Switched, err error) {
	var target ha.ID
	if o.Name != "" {
		if target, err = memberNamed(before.Record, o.Name); err != nil {
			return Switched{}, err
		}
	}
	var began time.Time
	err = n.pipeline.Command(ctx, func(node *ha.Node) (err error) {
		began = time.Now()
		target, err = node.Switchover(target)
		return err
	})
	if err != nil {
		return Switched{}, err
	}
	v, err := n.await(ctx, func(v *pipeline.View) bool {
		gaveUp := v.Serving && time.Since(began) > v.Settings.AckTimeout
		return gaveUp || v.Joined && v.LastEpoch > before.Record.Epoch
	})
	s := Switched{before.Self.Name, v.Record.Name(target), v.Record.Epoch, float64(time.Since(began).Microseconds()) / 1000}
	if err == nil && v.Record.Primary != target {
		err = fmt.Errorf("%s did not take over in time, and %s is the primary: see `status`, and try again", s.To, v.Record.Name(v.Record.Primary))
	}
	if err == nil {
		_, err = n.await(ctx, func(v *pipeline.View) bool { return v.Record.Settled() })
	}
	return s, err
}
