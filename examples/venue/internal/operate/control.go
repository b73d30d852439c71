package operate

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/netpath/client"
)

// Control is a request of the exchange's operator. Each may be repeated without harm.
type Control interface {
	exchange.SetHalt | exchange.SetBand | exchange.SetSelfTrade | exchange.MassCancel
	client.Message
}

// Outcome is what one shard made of a Control.
type Outcome struct {
	Shard     string `json:"shard"`
	Cancelled int64  `json:"cancelled"` // How many orders.
	Error     string `json:"error,omitempty"`
}

// Outcomes are in the order of the shards.
type Outcomes []Outcome

// Err names the shards that have failed.
func (all Outcomes) Err() (err error) {
	for _, o := range all {
		if o.Error != "" {
			err = errors.Join(err, fmt.Errorf("shard %s: %s", o.Shard, o.Error))
		}
	}
	return err
}

// Send gives a request to each of the shards at once, and waits so long for one that makes no progress.
func Send[Request Control](ctx context.Context, operator config.Operator, shards []config.Shard, timeout time.Duration, request Request) (_ Outcomes, err error) {
	var key *client.Key
	if operator.ClientKey != "" {
		if key, err = client.LoadKey(operator.ClientKey); err != nil {
			return nil, fmt.Errorf("[operator] client_key: %w", err)
		}
	}
	all := make(Outcomes, len(shards))
	var sending sync.WaitGroup
	for i, shard := range shards {
		sending.Go(func() {
			done, err := call(ctx, client.Options{Addrs: shard.Requests, Service: exchange.Name, Key: key, Client: exchange.Operator, Timeout: timeout}, request)
			if all[i] = (Outcome{Shard: shard.Name, Cancelled: done.Cancelled}); err != nil {
				all[i].Error = err.Error()
			}
		})
	}
	sending.Wait()
	return all, nil
}

func call[Request Control](ctx context.Context, o client.Options, request Request) (done exchange.Done, err error) {
	session, err := client.Dial(ctx, o)
	if err != nil {
		return done, fmt.Errorf("nothing was changed: %w", err)
	}
	defer session.Close()
	if done, err = client.Call[exchange.Done](ctx, session, request); errors.Is(err, client.ErrOutcomeUnknown) {
		err = fmt.Errorf("%w: give the command again once the shard takes requests", err)
	}
	return done, err
}
