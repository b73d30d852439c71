package main

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/spindle/spindle/netpath/client"
)

// These are the messages of examples/counter. Every amount here is large, positive and random, so
// a total tells which calls came before it.
type (
	add   struct{ Amount int32 }
	total struct{ Value int64 }
)

func (add) TypeID() uint16   { return 1 }
func (total) TypeID() uint16 { return 4 }

// call is one add, as its client saw it.
type call struct {
	Client     int
	Amount     int64
	Total      int64
	FromNs     int64
	ReturnedNs int64 // Or never.
}

// never is when a call with an unknown outcome returns: it may take effect at any time, or not at all.
const never = math.MaxInt64

func linearizable(history []call) porcupine.CheckResult {
	var operations []porcupine.Operation
	var found []int64 // The totals that the answered calls started from.
	for _, c := range history {
		operations = append(operations, porcupine.Operation{ClientId: c.Client, Input: c, Call: c.FromNs, Return: c.ReturnedNs})
		if c.ReturnedNs != never {
			found = append(found, c.Total-c.Amount)
		}
	}
	slices.Sort(found)
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Init: func() any { return int64(0) },
		Step: func(state, input, _ any) (bool, any) {
			before, c := state.(int64), input.(call)
			after := before + c.Amount
			if c.ReturnedNs != never {
				return after == c.Total, after
			}
			// The total only grows, so no order can pass one that an answered call has yet to find.
			// Saying so spares the search every subset of the open calls.
			next, _ := slices.BinarySearch(found, before)
			return next == len(found) || found[next] >= after, after
		},
	}, operations, 5*time.Minute)
}

func TestTheCheckRefusesBrokenHistories(t *testing.T) {
	for name, c := range map[string]struct {
		history []call
		want    porcupine.CheckResult
	}{
		"overlapping":        {[]call{{0, 1, 11, 0, 3}, {1, 10, 10, 1, 2}}, porcupine.Ok},
		"unknown, applied":   {[]call{{0, 1, 0, 0, never}, {1, 10, 10, 1, 2}, {1, 100, 111, 3, 4}}, porcupine.Ok},
		"unknown, dropped":   {[]call{{0, 1, 0, 0, never}, {1, 10, 10, 1, 2}, {1, 100, 110, 3, 4}}, porcupine.Ok},
		"unknown, doubled":   {[]call{{0, 1, 0, 0, never}, {1, 10, 12, 1, 2}}, porcupine.Illegal},
		"unknown, too early": {[]call{{1, 10, 11, 1, 2}, {0, 1, 0, 3, never}}, porcupine.Illegal},
		"lost":               {[]call{{0, 1, 1, 0, 1}, {1, 10, 10, 2, 3}}, porcupine.Illegal},
		"doubled":            {[]call{{0, 1, 1, 0, 1}, {1, 10, 12, 2, 3}}, porcupine.Illegal},
		"reordered":          {[]call{{0, 1, 11, 0, 1}, {1, 10, 10, 2, 3}}, porcupine.Illegal},
	} {
		if got := linearizable(c.history); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

// forget returns what the clients would have seen if a node had lost one answered call.
func forget(history []call) []call {
	answered := slices.DeleteFunc(slices.Clone(history), func(c call) bool { return c.ReturnedNs == never })
	slices.SortFunc(answered, func(a, b call) int { return cmp.Compare(a.Total, b.Total) })
	lost, broken := answered[len(answered)/2], slices.Clone(history)
	for i := range broken {
		if broken[i].Total > lost.Total {
			broken[i].Total -= lost.Amount
		}
	}
	return broken
}

// callers are concurrent clients that record their history.
type callers struct {
	began    time.Time
	answered atomic.Int64
	// rushTo is the count of answers up to which they do not rest. The check's memory grows with the
	// square of a history, so they rush only into a fault.
	rushTo atomic.Int64

	mu      sync.Mutex
	history []call
}

// habit is how a client treats a call that takes long.
type habit struct {
	patience time.Duration
	redials  bool // After giving up it drops its session, so the request is not resent.
}

var habits = []habit{
	{patience: time.Hour}, {patience: time.Hour}, {patience: time.Hour}, {patience: time.Hour},
	{patience: 250 * time.Millisecond}, {patience: 50 * time.Millisecond, redials: true},
}

// run is one client. It opens all its sockets on the calling goroutine.
func (cs *callers) run(ctx context.Context, id int, o client.Options, random *rand.Rand) error {
	for o.Timeout = time.Hour; ; {
		session, err := client.Dial(ctx, o)
		if err == nil {
			err = errors.Join(cs.use(ctx, id, session, random), session.Detach())
		}
		if errors.Is(err, context.Canceled) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (cs *callers) use(ctx context.Context, id int, session *client.Session, random *rand.Rand) error {
	for h := habits[id]; ; {
		if cs.answered.Load() >= cs.rushTo.Load() {
			time.Sleep(time.Duration(random.Int64N(int64(30 * time.Millisecond))))
		}
		amount := 1<<30 + random.Int32N(1<<30)
		c := call{Client: id, Amount: int64(amount), FromNs: int64(time.Since(cs.began)), ReturnedNs: never}
		patient, cancel := context.WithTimeout(ctx, h.patience)
		reply, err := client.Call[total](patient, session, add{amount})
		if cancel(); err == nil {
			c.Total, c.ReturnedNs = reply.Value, int64(time.Since(cs.began))
			cs.answered.Add(1)
		}
		if !errors.Is(err, client.ErrNotSent) {
			cs.mu.Lock()
			cs.history = append(cs.history, c)
			cs.mu.Unlock()
		}
		switch gaveUp := errors.Is(err, context.DeadlineExceeded); {
		case gaveUp && h.redials:
			return nil
		case err != nil && !gaveUp:
			return err
		}
	}
}
