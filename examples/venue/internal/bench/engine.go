package bench

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/netpath/client"
)

// engine is the second shard, reached with the Go client.
type engine struct {
	session    *client.Session
	instrument exchange.Instrument
	lastID     int64
}

func dialEngine(ctx context.Context, c *config.Venue) (*engine, error) {
	key, err := client.LoadKey(c.Traders[0].Key)
	if err != nil {
		return nil, err
	}
	session, err := client.Dial(ctx, client.Options{Addrs: c.Shards[1].Requests, Service: exchange.Name, Key: key, Window: 4096})
	if err != nil {
		return nil, err
	}
	return &engine{session: session, instrument: c.Instruments[0].Symbol}, nil
}

func (e *engine) order(id int64) exchange.Place {
	o := orderOf(id)
	o.Instrument = e.instrument
	return o
}

func checkReply(r *client.Reply) error {
	if r.AtRisk {
		return errors.New("the standby fell behind, so an order was not replicated: run again on a quieter machine")
	}
	return r.Err()
}

func (e *engine) time(ctx context.Context, s schedule) (all []sample, err error) {
	all = s.begin(&e.lastID)
	var sent, answered int
	var refused error
	handle := func(r *client.Reply) {
		all[answered].answered, refused = time.Now(), cmp.Or(refused, checkReply(r))
		answered++
	}
	for answered < len(all) && err == nil && refused == nil {
		switch room := sent < len(all) && e.session.InFlight() < e.session.Window(); {
		case !room:
			_, err = e.session.Poll(ctx, time.Second, handle)
		case !time.Now().Before(all[sent].due):
			_, err = client.Send(e.session, e.order(all[sent].id))
			sent++
		case answered < sent:
			_, err = e.session.Poll(ctx, time.Until(all[sent].due), handle)
		default:
			err = sleepUntil(ctx, all[sent].due)
		}
	}
	return all, errors.Join(err, refused)
}

// timeSingly keeps one order in flight, for as long as the bursts would take. Each is timed from its sending.
func (e *engine) timeSingly(ctx context.Context, s schedule) (all []sample, err error) {
	for end := time.Now().Add(s.length()); len(all) == 0 || len(all) < len(s.sizes)*MaxBurst && time.Now().Before(end); {
		e.lastID++
		sent := time.Now()
		reply, err := client.Do(ctx, e.session, e.order(e.lastID))
		all = append(all, sample{id: e.lastID, due: sent, answered: time.Now()})
		if err := cmp.Or(err, checkReply(&reply)); err != nil {
			return nil, err
		}
	}
	return all, nil
}
