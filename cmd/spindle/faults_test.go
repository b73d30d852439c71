package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/spindle/spindle/internal/appliance/child"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/appliance/datadir"
	"github.com/spindle/spindle/internal/ha"
	"github.com/spindle/spindle/internal/testenv"
	"github.com/spindle/spindle/netpath/client"
)

// TestRootHistoriesAreLinearizable runs examples/counter in namespaces, with keys. A tour meets each
// fault once and requires the recovery that it calls for. A storm lets faults overlap, under the
// default timeouts. SPINDLE_FAULT_SEED repeats a choice of faults, though not their timing, and
// SPINDLE_FAULT_ROUNDS makes more.
func TestRootHistoriesAreLinearizable(t *testing.T) {
	testenv.Root(t)
	testenv.Slow(t)
	counter := filepath.Join(t.TempDir(), "counter")
	build := exec.Command("go", "build", "-o", counter, "../../examples/counter")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	three := []ha.Role{ha.Replica, ha.Replica, ha.Replica}
	first := numberFromEnv(t, "SPINDLE_FAULT_SEED", uint64(rand.Uint32()))
	for seed := first; seed < first+numberFromEnv(t, "SPINDLE_FAULT_ROUNDS", 1); seed++ {
		pick := func(choices ...string) string { return choices[seed%uint64(len(choices))] + "\n" }
		disks := pick(`durability = "primary-disk"`, `durability = "all-disks"`)
		loss := pick(`on_standby_loss = "continue"`, `on_standby_loss = "wait"`, `on_standby_loss = "step-down"`)
		for i, run := range []struct {
			name, path, settings string
			roles                []ha.Role
			disturb              func(*ordeal)
		}{
			{"witness-tour", "xdp", longTimeouts, child.Usual, (*ordeal).tour},
			{"three-tour", "udp", longTimeouts + disks, three, (*ordeal).tour},
			{"witness-storm", "udp", disks + loss, child.Usual, (*ordeal).storm},
			{"three-storm", "xdp", loss, three, (*ordeal).storm},
		} {
			t.Run(run.name, func(t *testing.T) {
				t.Logf("SPINDLE_FAULT_SEED=%d, with\n%s", seed, run.settings)
				o := newOrdeal(t, rand.New(rand.NewPCG(seed, uint64(i))), counter, run.path, run.settings, run.roles)
				o.check(o.record(func() { run.disturb(o) }))
			})
		}
	}
}

func numberFromEnv(t *testing.T, name string, otherwise uint64) uint64 {
	if os.Getenv(name) == "" {
		return otherwise
	}
	n, err := strconv.ParseUint(os.Getenv(name), 10, 64)
	must(t, err)
	return n
}

// ordeal is a cluster with a namespace for each node, and one for its clients and operator.
type ordeal struct {
	testCluster
	callers
	*rand.Rand
	dir     string
	outside *testenv.Namespace
	homes   map[*child.Member]*testenv.Namespace
	// filtered are the namespaces that have rules, and killed the nodes that should not be running.
	filtered map[*testenv.Namespace]bool
	killed   map[*child.Member]bool
}

func newOrdeal(t *testing.T, random *rand.Rand, program, path, settings string, roles []ha.Role) *ordeal {
	lan := testenv.LAN(t, len(roles)+1)
	o := &ordeal{
		Rand: random, dir: diskDir(t), outside: lan[len(roles)],
		homes: map[*child.Member]*testenv.Namespace{}, filtered: map[*testenv.Namespace]bool{}, killed: map[*child.Member]bool{},
	}
	here.run(t, "keys", "init", o.dir+"/k")
	for _, holders := range []string{fmt.Sprint("client 1-", len(habits)), "node a b c", "operator ana"} {
		here.run(t, append(strings.Fields("keys add "+holders), "--dir", o.dir+"/k")...)
	}
	c := child.NewCluster(program, o.dir, fmt.Sprintf("%s\npacket_path = %q", wholeJournal, path), settings, roles)
	c.Launch, c.Key = o.outside.Start, o.dir+"/k/operator-ana.key"
	for i, m := range c.Members {
		at := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(lan[i].Addr, port) }
		m.Listen, m.Feed = at(config.DefaultListenPort), at(config.DefaultFeedPort)
		m.Admin, m.Link = at(config.DefaultAdminPort), at(config.DefaultClusterPort)
		m.Args, m.Launch, o.homes[m] = append(m.Args, "--node-key", o.dir+"/k/node-"+m.Name+".key"), lan[i].Start, lan[i]
	}
	t.Cleanup(o.keepEvidence(t))
	o.testCluster = launchCluster(t, c)
	if got := o.settle().Status.PacketPath; !strings.HasPrefix(got, path) {
		t.Fatalf("the packet path is %s", got)
	}
	return o
}

func (o *ordeal) keepEvidence(t *testing.T) func() {
	return func() {
		if t.Failed() {
			history, err := json.Marshal(o.history)
			must(t, err)
			writeFile(t, o.dir, "history.json", string(history))
			must(t, os.Rename(o.dir, o.dir+"-failed"))
			t.Logf("The history and the nodes' data are in %s-failed.", o.dir)
		}
	}
}

// record returns what the clients saw during disturb, and shortly before and after.
func (o *ordeal) record(disturb func()) []call {
	ctx, cancel := context.WithCancel(o.t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	o.began = time.Now()
	for id := range habits {
		key, err := client.LoadKey(fmt.Sprintf("%s/k/client-%d.key", o.dir, id+1))
		must(o.t, err)
		options, random := client.Options{Key: key}, rand.New(rand.NewPCG(o.Uint64(), 0))
		options.Addrs, _ = o.Addrs()
		running.Go(func() {
			o.outside.Do(func() {
				if err := o.run(ctx, id, options, random); err != nil {
					o.t.Errorf("client %d: %v", id, err)
				}
			})
		})
	}
	o.progress()
	disturb()
	o.progress()
	cancel()
	running.Wait()
	return o.history
}

// progress waits for answers to calls that start from now on, and leaves the clients in a rush.
func (o *ordeal) progress() {
	o.t.Helper()
	goal := o.answered.Load() + 50
	o.rushTo.Store(goal + 150)
	for began := time.Now(); o.answered.Load() < goal; time.Sleep(time.Millisecond) {
		if time.Since(began) > child.Patience {
			o.t.Fatalf("the clients get no answers:\n%s", o.Describe(o.t.Context()))
		}
	}
}

func (o *ordeal) note(what string) { o.t.Logf("%6.2f s: %s", time.Since(o.began).Seconds(), what) }

func (o *ordeal) kill(m *child.Member) {
	m.Kill()
	o.killed[m] = true
}

// drop loses packets where they arrive, so that their sender is told nothing.
func (o *ordeal) drop(at *testenv.Namespace, match string) {
	nft(o.t, at, "table ip faults { chain in { type filter hook input priority 0; "+match+" drop; }; }\n")
	o.filtered[at] = true
}

// cut stops what some nodes send to others. Clients still reach them all, so that a deposed primary
// has the chance to answer.
func (o *ordeal) cut(from, to []*child.Member) {
	var sources []string
	for _, m := range from {
		sources = append(sources, o.homes[m].Addr.String())
	}
	for _, m := range to {
		o.drop(o.homes[m], "ip saddr { "+strings.Join(sources, ", ")+" }")
	}
}

func (o *ordeal) heal() {
	for at := range o.filtered {
		nft(o.t, at, "flush ruleset")
	}
	for _, m := range o.Members {
		if !m.Running() && !o.killed[m] {
			o.t.Fatalf("node %s has ended by itself", m.Name)
		}
		o.revive(m)
	}
	clear(o.filtered)
	clear(o.killed)
}

// fault strikes one node, which stands apart from the rest.
type fault struct {
	name    string
	deposes bool // Another must take over, if that node is the primary.
	strike  func(o *ordeal, one, rest []*child.Member)
}

var faults = []fault{
	{"kill", true, func(o *ordeal, one, _ []*child.Member) { o.kill(one[0]) }},
	{"freeze", true, func(_ *ordeal, one, _ []*child.Member) { one[0].Freeze() }},
	{"isolate", true, func(o *ordeal, one, rest []*child.Member) { o.cut(one, rest); o.cut(rest, one) }},
	{"mute", true, func(o *ordeal, one, rest []*child.Member) { o.cut(one, rest) }},
	{"deafen", true, func(o *ordeal, one, rest []*child.Member) { o.cut(rest, one) }},
	{"cut one link of", false, func(o *ordeal, one, rest []*child.Member) { o.cut(one, rest[:1]); o.cut(rest[:1], one) }},
	{"lose the replies of, and kill", true, func(o *ordeal, one, _ []*child.Member) {
		o.drop(o.outside, "ip saddr "+one[0].Listen.Addr().String()+" meta l4proto udp")
		time.Sleep(50 * time.Millisecond) // It applies what the clients will resend to its successor.
		o.kill(one[0])
		nft(o.t, o.outside, "flush ruleset")
	}},
}

func (o *ordeal) inflict(f fault, victim *child.Member) {
	o.note(f.name + " " + victim.Name)
	f.strike(o, []*child.Member{victim}, slices.DeleteFunc(slices.Clone(o.Members), func(m *child.Member) bool { return m == victim }))
}

func (o *ordeal) tour() {
	var legs []func(child.View)
	for _, f := range faults {
		legs = append(legs, func(v child.View) {
			if o.inflict(f, v.Primary); f.deposes {
				o.successor(v)
			}
		})
	}
	switchover := func(v child.View) {
		o.note("switch over from " + v.Primary.Name)
		must(o.t, o.Switchover(o.t.Context(), v.Primary))
		o.successor(v)
	}
	legs = append(legs, switchover, switchover,
		func(v child.View) { o.inflict(faults[o.IntN(len(faults))], o.standbys(v)[0]) },
		func(child.View) {
			o.note("kill every node")
			for _, m := range o.Members {
				m.Freeze() // So that none outlives another.
			}
			for _, m := range o.Members {
				o.kill(m)
			}
			o.heal()
		})
	o.Shuffle(len(legs), func(i, j int) { legs[i], legs[j] = legs[j], legs[i] })
	for _, leg := range legs {
		v := o.settle()
		o.progress()
		leg(v)
		o.progress()
		o.heal()
	}
}

func (o *ordeal) storm() {
	const leastFaults, leastFailovers, mostFaults = 12, 3, 200
	first := o.settle().Epoch
	for count, epoch := 0, first; count < leastFaults || epoch < first+leastFailovers; {
		if count > mostFaults {
			o.t.Fatalf("%d faults caused only %d failovers", count, epoch-first)
		}
		// It goes on as soon as there is a primary, while the others may still be catching up.
		v, err := o.Await(o.t.Context(), "a primary", func(child.View) bool { return true })
		must(o.t, err)
		o.progress()
		epoch = v.Epoch
		for victim := v.Primary; ; victim = o.Members[o.IntN(len(o.Members))] {
			o.inflict(faults[o.IntN(len(faults))], victim)
			time.Sleep(time.Duration(o.Int64N(int64(600 * time.Millisecond))))
			if count++; o.IntN(2) == 0 {
				break
			}
		}
		o.note("heal")
		o.heal()
	}
}

func (o *ordeal) check(history []call) {
	open := len(history) - int(o.answered.Load())
	o.t.Logf("%d calls, %d of them open to the end", len(history), open)
	if result := linearizable(history); result != porcupine.Ok {
		o.t.Fatalf("the history is not linearizable: %s", result)
	}
	if open <= len(habits) {
		o.t.Error("no client gave up on a call")
	}
	if result := linearizable(forget(history)); result != porcupine.Illegal {
		o.t.Errorf("with one call lost, the history is %s", result)
	}
	v := o.settle()
	must(o.t, o.Stop(v.Primary))
	digests := func(m *child.Member) datadir.Digests {
		output, err := exec.Command(m.Program, "journal", "replay", m.Data, "--json").Output()
		must(o.t, err)
		return decode[datadir.Digests](o.t, output)
	}
	want := digests(v.Primary)
	for _, m := range o.standbys(v) {
		if got := digests(m); got.StateDigest != want.StateDigest || got.OutputDigest != want.OutputDigest {
			o.t.Errorf("%s replays to %+v, but the primary to %+v", m.Name, got, want)
		}
	}
}
