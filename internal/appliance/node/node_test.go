package node_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/appliance/datadir"
	"github.com/spindle/spindle/internal/appliance/node"
	"github.com/spindle/spindle/internal/exchange/load"
	"github.com/spindle/spindle/internal/exchange/orders"
	"github.com/spindle/spindle/internal/keys"
	"github.com/spindle/spindle/internal/netpath/wire"
	"github.com/spindle/spindle/internal/testenv"
	"github.com/spindle/spindle/netpath/client"
)

// tally adds up numbers, and emits as many events as it is asked to.
type tally struct {
	sum    int64
	counts service.Topic[count]
	events int64
}

type add struct{ N, Events int64 }
type sum struct{ Sum int64 }
type count struct{ N int64 }

func (add) TypeID() uint16   { return 1 }
func (sum) TypeID() uint16   { return 2 }
func (count) TypeID() uint16 { return 3 }

var errNegative = &service.Rejection{Code: 7, Reason: "negative"}

func newTally() service.Service { return new(tally) }

func (*tally) Name() string { return "tally" }

func (s *tally) Snapshot(w io.Writer) error {
	_, err := fmt.Fprintln(w, s.sum, s.events)
	return err
}

func (s *tally) Restore(r io.Reader) error {
	_, err := fmt.Fscanln(r, &s.sum, &s.events)
	return err
}

func (s *tally) Register(r *service.Registry) {
	s.counts = service.Publish[count](r)
	service.Handle(r, func(c *service.Context, a *add) (sum, error) {
		if a.N < 0 {
			return sum{}, errNegative
		}
		for range a.Events {
			s.events++
			s.counts.Emit(c, count{s.events})
		}
		s.sum += a.N
		return sum{s.sum}, nil
	})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func onFreePorts(t testing.TB) config.Config {
	free := netip.MustParseAddrPort("127.0.0.1:0")
	return config.Config{Data: t.TempDir(), Listen: free, Feed: free, Admin: free}
}

func apart(c config.Config) config.Config {
	for _, stage := range config.PlanRequest(c).Stages {
		c.Threads = append(c.Threads, config.Thread{Stages: []string{stage}})
	}
	return c
}

func start(t testing.TB, c config.Config, s func() service.Service) *node.Node {
	t.Helper()
	n, err := node.Start(t.Context(), c, s)
	must(t, err)
	t.Cleanup(func() { must(t, n.Stop()) })
	return n
}

func dial(t testing.TB, addr netip.AddrPort, window int) *client.Session {
	t.Helper()
	s, err := client.Dial(t.Context(), client.Options{Addrs: []netip.AddrPort{addr}, Window: window})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func subscribe(t testing.TB, o client.FeedOptions) *client.Subscriber {
	t.Helper()
	s, err := client.Subscribe(t.Context(), o)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func expectCounts(t *testing.T, feed *client.Subscriber, to int64) {
	t.Helper()
	for n := int64(1); n <= to; n++ {
		event, err := feed.Next(t.Context())
		must(t, err)
		if got, err := client.Decode[count](event.Payload); err != nil || got.N != n || event.Number != uint64(n) {
			t.Fatalf("event %d is number %d and holds %d (%v)", n, event.Number, got.N, err)
		}
	}
}

func TestEachRequestIsAppliedOnceOverABadNetwork(t *testing.T) {
	const requests = 10_000
	n := start(t, onFreePorts(t), newTally)
	session := dial(t, testenv.Relay(t, n.Status().Listen, testenv.Unreliable(1, true)), 500)
	options := session.Feed()
	options.Addrs[0] = testenv.Relay(t, options.Addrs[0], testenv.Unreliable(2, true))

	for sent, answered := int64(0), int64(0); answered < requests; {
		for ; sent < requests && session.InFlight() < 500; sent++ {
			_, err := client.Send(session, add{N: sent + 1, Events: 1})
			must(t, err)
		}
		_, err := session.Poll(t.Context(), time.Minute, func(r *client.Reply) {
			answered++
			got, err := client.Decode[sum](r.Payload)
			if err != nil || got.Sum != answered*(answered+1)/2 || r.FirstEvent != uint64(answered) || r.Events != 1 {
				t.Fatalf("reply %d: %+v holds %+v (%v)", answered, r, got, err)
			}
		})
		must(t, err)
	}
	expectCounts(t, subscribe(t, options), requests)
	const ownInputs = 3 // The epoch, the limits and the session.
	if s := n.Status(); s.Committed != requests+ownInputs || s.Repeats == 0 || s.Refused == 0 {
		t.Errorf("counts: %+v", s.Counts)
	}
}

func TestOneInputMayEmitMoreThanTheOutputRingHolds(t *testing.T) {
	const events = 200_000 // About three times the ring.
	for name, c := range map[string]config.Config{"fused": onFreePorts(t), "apart": apart(onFreePorts(t))} {
		t.Run(name, func(t *testing.T) {
			session := dial(t, start(t, c, newTally).Status().Listen, 1)
			_, err := client.Call[sum](t.Context(), session, add{Events: events})
			must(t, err)
			expectCounts(t, subscribe(t, session.Feed()), events)
		})
	}
}

// gatedTally applies nothing until its gate is closed.
type gatedTally struct {
	tally
	gate chan struct{}
}

func (s *gatedTally) Register(r *service.Registry) {
	service.Handle(r, func(*service.Context, *add) (sum, error) {
		<-s.gate
		return sum{}, nil
	})
}

func TestStopAnswersWhatItHasTaken(t *testing.T) {
	const requests, ownInputs = 1000, 3
	c, gate := apart(onFreePorts(t)), make(chan struct{})
	release := sync.OnceFunc(func() { close(gate) })
	defer release()
	n, err := node.Start(t.Context(), c, func() service.Service { return &gatedTally{gate: gate} })
	must(t, err)
	// A resend is refused only once Stop has closed the intake, so every request is in flight then.
	session, err := client.Dial(t.Context(), client.Options{Addrs: []netip.AddrPort{n.Status().Listen}, Window: requests, Refused: func(string) { release() }})
	must(t, err)
	defer session.Close()
	for range requests {
		_, err := client.Send(session, add{})
		must(t, err)
	}
	answered := 0
	pollUntil := func(done func() bool) {
		for !done() {
			_, err := session.Poll(t.Context(), time.Millisecond, func(*client.Reply) { answered++ })
			must(t, err)
		}
	}
	pollUntil(func() bool { return n.Status().Committed == requests+ownInputs })
	stopped := make(chan error, 1)
	go func() { stopped <- n.Stop() }()
	pollUntil(func() bool { return answered == requests })
	must(t, <-stopped)
	if d, err := datadir.Replay(t.Context(), c.Data, newTally, 0); err != nil || d.Requests != uint64(answered) {
		t.Errorf("%d of %d journaled requests were answered: %v", answered, d.Requests, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := node.Start(ctx, c, newTally); !errors.Is(err, context.Canceled) {
		t.Errorf("an interrupted replay: %v", err)
	}
}

func TestRootTheFeedAnswersOnlyItsNetworks(t *testing.T) {
	inside, outside := testenv.VethPair(t)
	c, free := onFreePorts(t), netip.AddrPortFrom(inside.Addr, 0)
	c.Listen, c.Feed, c.Auth = free, free, config.AuthNone
	c.FeedNetworks = []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24")}
	var n *node.Node
	inside.Do(func() { n = start(t, c, newTally) })
	outside.Do(func() {
		for n.Status().FeedRefused == 0 {
			_, err := client.Subscribe(t.Context(), client.FeedOptions{Addrs: []netip.AddrPort{n.Status().Feed}, Timeout: 50 * time.Millisecond})
			if err == nil || !strings.Contains(err.Error(), "feed_networks") {
				t.Fatal(err)
			}
		}
	})
}

type otherAdd struct{ N, Events, Later int64 }
type stranger struct{}

func (otherAdd) TypeID() uint16 { return 1 }
func (stranger) TypeID() uint16 { return 99 }

func TestRejectionsLeaveTheSessionUsable(t *testing.T) {
	c := onFreePorts(t)
	session := dial(t, start(t, c, newTally).Status().Listen, 1)
	code := func(_ sum, err error) uint16 {
		rejected, ok := errors.AsType[*client.RejectedError](err)
		if !ok || rejected.Reason == "" {
			t.Fatalf("not a rejection: %v", err)
		}
		return rejected.Code
	}
	ctx := t.Context()
	got := [...]uint16{
		code(client.Call[sum](ctx, session, add{N: -1})),
		code(client.Call[sum](ctx, session, otherAdd{Later: 1})),
		code(client.Call[sum](ctx, session, stranger{})),
	}
	if want := [...]uint16{errNegative.Code, wire.CodeUnknownField, wire.CodeUnknownType}; got != want {
		t.Errorf("codes %x, want %x", got, want)
	}
	if reply, err := client.Call[sum](ctx, session, add{N: 5}); err != nil || reply.Sum != 5 {
		t.Errorf("afterwards: %+v, %v", reply, err)
	}
	if d, err := datadir.Replay(ctx, c.Data, newTally, 0); err != nil || d.Requests != 4 {
		t.Errorf("replay: %+v, %v", d, err)
	}
}

func TestReplacedDataEndsSessionsAndSubscriptions(t *testing.T) {
	c := onFreePorts(t)
	first, err := node.Start(t.Context(), c, newTally)
	must(t, err)
	c.Listen, c.Feed = first.Status().Listen, first.Status().Feed
	session := dial(t, c.Listen, 1)
	must(t, first.Stop())

	if _, err := node.Start(t.Context(), c, exchange.New); err == nil || !strings.Contains(err.Error(), `belongs to service "tally"`) {
		t.Errorf("another service on the same journal: %v", err)
	}
	c.Data = t.TempDir()
	start(t, c, newTally)
	dial(t, c.Listen, 1) // It gets the same id as the first did.
	if _, err := client.Call[sum](t.Context(), session, add{N: 1}); !errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("a session of other data: %v", err)
	}
	if _, err := client.Subscribe(t.Context(), session.Feed()); err == nil || !strings.Contains(err.Error(), "replaced") {
		t.Errorf("a feed of other data: %v", err)
	}
}

func TestClientMovesOnFromASilentAddress(t *testing.T) {
	listen := start(t, onFreePorts(t), newTally).Status().Listen
	silent := testenv.Relay(t, listen, func(bool, []byte) [][]byte { return nil })
	session, err := client.Dial(t.Context(), client.Options{Addrs: []netip.AddrPort{silent, listen}})
	must(t, err)
	must(t, session.Close())

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := client.Dial(ctx, client.Options{Addrs: []netip.AddrPort{silent}}); !errors.Is(err, context.Canceled) {
		t.Errorf("with an ended context: %v", err)
	}
}

func TestAnOrderAllocatesNothing(t *testing.T) {
	t.Run("fused", func(t *testing.T) { checkNoAllocation(t, onFreePorts(t), here, here) })
	t.Run("apart", func(t *testing.T) { checkNoAllocation(t, apart(onFreePorts(t)), here, here) })
}

func TestRootAnOrderAllocatesNothingOverXDP(t *testing.T) {
	inside, outside := testenv.VethPair(t)
	c, free := onFreePorts(t), netip.AddrPortFrom(inside.Addr, 0)
	c.Listen, c.Feed, c.PacketPath = free, free, config.XDP
	if path := checkNoAllocation(t, c, inside.Do, outside.Do).Status().PacketPath; path != "xdp-copy" {
		t.Fatalf("packet path %s", path)
	}
}

func here(f func()) { f() }

// makeKeys returns the file of a node's key, and a client's key.
func makeKeys(t testing.TB) (node string, key *client.Key) {
	authority, err := keys.Init(filepath.Join(t.TempDir(), "keys"))
	must(t, err)
	defer authority.Close()
	made, err := authority.Add([]keys.Holder{{Role: keys.RoleClient, Name: "1"}, {Role: keys.RoleNode, Name: "a"}}, time.Now().AddDate(1, 0, 0))
	must(t, err)
	for _, k := range made.Keys {
		if k.Role == keys.RoleNode {
			node = k.File
		} else {
			key, err = client.LoadKey(k.File)
			must(t, err)
		}
	}
	return node, key
}

// checkNoAllocation counts for the whole process: the client, every stage, the disk writer, the
// feed and its subscriber. Every datagram is signed.
func checkNoAllocation(t *testing.T, c config.Config, onNode, onClient func(func())) (n *node.Node) {
	testenv.Slow(t)
	const perRound, rounds, warmUp = 10_000, 70, 10 // Enough to cross segments.
	var trader trader
	var key *client.Key
	c.NodeKey, key = makeKeys(t)
	onNode(func() { n = start(t, c, exchange.New) })
	onClient(func() { trader.connect(t, n.Status().Listen, key) })
	var counts []uint64
	must(t, orders.Generated(1, rounds*perRound).Each(func(source orders.Source) error {
		for range rounds {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			trader.trade(t, source, perRound)
			runtime.ReadMemStats(&after)
			counts = append(counts, after.Mallocs-before.Mallocs)
		}
		return nil
	}))
	t.Logf("allocations in each round of %d orders: %v", perRound, counts)
	// No order causes them, but any round may meet others: the runtime's, to start a thread, and those
	// of the goroutines that watch the links and the key file. So some round must have none, and all
	// together fewer than one for each window of orders.
	warm, total := counts[warmUp:], uint64(0)
	for _, count := range warm {
		total += count
	}
	if slices.Min(warm) > 0 || total >= (rounds-warmUp)*perRound/load.DefaultWindow || trader.events == 0 {
		t.Errorf("orders allocate, or none of them caused an event (%d)", trader.events)
	}
	return n
}

type trader struct {
	session      *client.Session
	feed         *client.Subscriber
	order        orders.Order
	events, seen int
}

func (tr *trader) connect(t *testing.T, addr netip.AddrPort, key *client.Key) {
	var err error
	tr.session, err = client.Dial(t.Context(), client.Options{Addrs: []netip.AddrPort{addr}, Window: load.DefaultWindow, Key: key})
	must(t, err)
	t.Cleanup(func() { must(t, tr.session.Close()) })
	tr.feed = subscribe(t, tr.session.Feed())
}

func (tr *trader) trade(t *testing.T, source orders.Source, count int) {
	var err error
	for ctx := t.Context(); err == nil && (count > 0 || tr.session.InFlight() > 0); {
		for ; err == nil && count > 0 && tr.session.InFlight() < load.DefaultWindow; count-- {
			tr.order, _ = source.Next()
			err = load.Send(tr.session, &tr.order)
		}
		if err == nil {
			_, err = tr.session.Poll(ctx, time.Minute, func(r *client.Reply) { tr.events += r.Events })
		}
		for ; err == nil && tr.seen < tr.events; tr.seen++ {
			_, err = tr.feed.Next(ctx)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
}
