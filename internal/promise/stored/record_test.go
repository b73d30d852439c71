//go:build linux

package stored

import (
	"bytes"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/internal/appliance/child"
	"github.com/spindle/spindle/internal/testenv"
	"github.com/spindle/spindle/netpath/client"
)

var record = flag.Uint("record", 0, "the number of a new generation for TestRecord to write")

func TestRecord(t *testing.T) {
	if *record == 0 {
		t.Skip("it writes a new generation only with -record NUMBER")
	}
	g := generation(fmt.Sprint("testdata/", *record))
	if err := os.Mkdir(string(g), 0o755); err != nil {
		t.Fatalf("%v: a generation never changes, so give the next number", err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			_ = os.RemoveAll(string(g))
		}
	})
	for _, step := range []func(*testing.T){
		g.recordKeys, g.recordLone, g.recordLoneScripts, g.recordAlmanac, g.recordCluster, g.recordConversations, g.recordFeed, g.recordImage,
	} {
		step(t)
	}
}

// What is pinned of a journal. Its records are never rewritten, and replicas of different builds compare
// their output, so both count as bytes. A snapshot may gain a field, so the state's digest does not.
const (
	verifiedKeys = " --json | first_sequence last_sequence sha256 snapshots faults"
	replayedKeys = " --json | snapshot last_sequence requests events output_digest"
	asOperator   = " --client 4294967295"
)

func (p program) tell(t *testing.T, n names, commands ...string) {
	t.Helper()
	for _, command := range commands {
		p.run(t, n.expand(command)...)
	}
}

func place(id int, name, side string, quantity, price int) string {
	return fmt.Sprintf(`call Place {"ID":%d,"Instrument":%q,"Side":%q,"Quantity":%d,"Price":%d} --to $TO`, id, name, side, quantity, price)
}

func (g generation) recordKeys(t *testing.T) {
	n := names{"KEYS": t.TempDir()}
	spindle.tell(t, n, "keys init $KEYS", "keys add client 7-8 --dir $KEYS", "keys add operator test-only --days 36500 --dir $KEYS",
		"keys add node test-only-a test-only-b test-only-c test-only-d --days 36500 --dir $KEYS")
	g.pack(t, "test-keys", filesIn(t, n["KEYS"]))
	node := spindle.start(t, t.TempDir(), "--node-key", filepath.Join(n["KEYS"], "node-test-only-a.key"))
	g.recordScript(t, "test-keys", spindle, namesOf(node, n),
		"$ keys list --dir $KEYS --json | authority list_version keys.role keys.name keys.number keys.state",
		"$ "+place(1, "AAA", "buy", 1, 1)+" --key $KEYS/"+clientKey,
		"$ keys add client 9 --dir $KEYS --json | list_version",
		"$ keys push --dir $KEYS --admin $ADMIN --key $KEYS/"+operatorKey+" --json | nodes.list_version nodes.clients",
		"$ "+place(1, "AAA", "sell", 1, 1)+" --key $KEYS/client-9.key")
	node.Kill()
}

func dial(t *testing.T, addr netip.AddrPort, o client.Options) *client.Session {
	t.Helper()
	o.Addrs, o.Service = []netip.AddrPort{addr}, "exchange"
	s, err := client.Dial(t.Context(), o)
	must(t, err)
	t.Cleanup(func() { _ = s.Detach() })
	return s
}

// trade sends every request of the exchange, and causes every event.
func trade(t *testing.T, n names, name string, id int) {
	spindle.tell(t, n,
		place(id+1, name, "sell", 10, 101), place(id+2, name, "sell", 20, 101)+" --client 2", place(id+3, name, "sell", 30, 101),
		place(id+4, name, "buy", 40, 99)+" --client 2", place(id+5, name, "buy", 50, 98), place(id+6, name, "buy", 60, 97),
		place(id+7, name, "buy", 4, 101)+" --client 3", place(id+8, "GONE", "buy", 1, 1),
		fmt.Sprintf(`call Place {"ID":%d,"Instrument":%q,"Side":"sell","Quantity":45,"Price":99,"IOC":true} --to $TO --client 3`, id+9, name),
		fmt.Sprintf(`call Reduce {"ID":%d,"Quantity":5} --to $TO`, id+3),
		fmt.Sprintf(`call Replace {"ID":%d,"Price":96,"Change":7} --to $TO`, id+5),
		fmt.Sprintf(`call Cancel {"ID":%d} --to $TO`, id+6),
		`call MassCancel {"Instrument":"GONE"} --to $TO`+asOperator,
		fmt.Sprintf(`call SetBand {"Instrument":%q,"Low":90,"High":110} --to $TO`, name)+asOperator,
		fmt.Sprintf(`call SetHalt {"Instrument":"%s-HALTED","Halted":true} --to $TO`, name)+asOperator,
		fmt.Sprintf(`call SetSelfTrade {"Client":%d,"Policy":"cancel-maker"} --to $TO`, 1+id/100)+asOperator)
}

// fillerRequests are commits enough to use up a segment.
const fillerRequests = 260

// recordLone leaves a trimmed journal with two snapshots, as after a crash. AAA is traded before the
// newer snapshot, and BBB after it.
func (g generation) recordLone(t *testing.T) {
	data, archive := t.TempDir(), t.TempDir()
	node := spindle.start(t, data)
	n := namesOf(node, names{"ARCHIVE": archive})
	filler := dial(t, node.Listen, client.Options{Client: 5, Window: 16})
	for range fillerRequests {
		wantRejection(t, filler, exchange.Cancel{ID: 1}, exchange.CodeUnknownOrder)
	}
	spindle.tell(t, n, "backup $ARCHIVE --admin $ADMIN", "snapshot --admin $ADMIN")
	trade(t, n, "AAA", 0)
	var saved []byte
	saver := dial(t, node.Listen, client.Options{Client: 6, Save: func(place []byte) error {
		saved = slices.Clone(place)
		return nil
	}})
	_, err := client.Call[exchange.Ack](t.Context(), saver, savedOrder)
	must(t, err)
	g.write(t, "place", saved)
	spindle.tell(t, n, "snapshot --admin $ADMIN")
	trade(t, n, "BBB", 100)
	wantRejection(t, filler, client.Payload{Type: 999}, codeUnknownType)
	spindle.tell(t, n, "backup $ARCHIVE --admin $ADMIN")
	node.Kill()
	g.pack(t, "lone", filesIn(t, data))
	g.pack(t, "archive", filesIn(t, archive))
}

// probe shows the books, and by trading the order of their queues and the controls.
func probe() (commands []string) {
	commands = []string{"$ call GetOrders {} --to $TO", "$ call GetOrders {} --to $TO --client 2"}
	for i, name := range []string{"AAA", "BBB"} {
		commands = append(commands,
			fmt.Sprintf(`$ call GetDepth {"Instrument":%q} --to $TO`, name), fmt.Sprintf(`$ call GetControls {"Instrument":%q} --to $TO`, name),
			"? "+place(900, name+"-HALTED", "buy", 1, 100), fmt.Sprint("$ ", place(901+i, name, "buy", 30, 101), " --client ", 1+i))
	}
	return commands
}

func (g generation) recordLoneScripts(t *testing.T) {
	n := names{"DATA": g.unpack(t, "lone")}
	from := fmt.Sprint(" --from ", fillerRequests+4)
	g.recordScript(t, "lone-stopped", spindle, n,
		"$ journal verify $DATA"+verifiedKeys, "$ journal replay $DATA"+replayedKeys, "$ journal export $DATA"+from, "$ journal export $DATA --events"+from)
	g.recordScript(t, "lone-running", spindle, namesOf(spindle.start(t, n["DATA"]), nil), slices.Concat(
		[]string{"$ status --admin $ADMIN --json | service snapshot events", "$ cluster log --admin $ADMIN --json"}, probe(),
		[]string{"$ tail --feed $FEED --from 38 --count 10 --json"})...)

	n = names{"ARCHIVE": g.unpack(t, "archive"), "DATA": filepath.Join(t.TempDir(), "restored")}
	g.recordScript(t, "archive", spindle, n,
		"$ journal verify $ARCHIVE"+verifiedKeys, "$ journal replay $ARCHIVE"+replayedKeys, "$ restore $ARCHIVE --data $DATA --json | snapshot last_sequence last_time")
	g.recordScript(t, "archive-restored", spindle, namesOf(spindle.start(t, n["DATA"]), nil), probe()...)
}

// recordAlmanac has a timer that fires before the snapshot, one that is in it and fires after it,
// and two that wait for a century.
func (g generation) recordAlmanac(t *testing.T) {
	market, data := spindle.start(t, t.TempDir()), t.TempDir()
	node := almanac.node(t, data, "", "--follow", "exchange="+market.Feed.String())
	node.Launch = func(cmd *exec.Cmd) error {
		cmd.Env = []string{"ALMANAC_OLD=1"}
		return cmd.Start()
	}
	must(t, node.Start())
	n := namesOf(node, nil)
	note := func(key int, in time.Duration) string {
		return fmt.Sprintf(`call Note {"Key":%d,"InMs":%d,"Marks":[%[1]d,-2],"Title":"né-%[1]d"} --to $TO`, key, in.Milliseconds())
	}
	trades := 0
	oneTrade := func() {
		trades++
		spindle.tell(t, namesOf(market, nil), place(1, "AAA", "buy", 10*trades, 5), place(2, "AAA", "sell", 10*trades, 5))
		testenv.Await(t, "the trade", func() bool {
			return bytes.Contains(almanac.run(t, n.expand("call Count --to $TO")...), fmt.Appendf(nil, `"Trades":%d`, trades))
		})
	}
	awaitTimers := func(count uint64) {
		testenv.Await(t, "a timer", func() bool { return almanac.status(t, node).Timers == count })
	}
	const century = 100 * 365 * 24 * time.Hour

	almanac.tell(t, n, note(1, 0), note(2, century))
	awaitTimers(1)
	oneTrade()
	almanac.tell(t, n, note(3, 3*time.Second), "snapshot --admin $ADMIN")
	if almanac.status(t, node).Timers != 2 {
		t.Fatal("a timer fired before the snapshot was taken: record again")
	}
	awaitTimers(1)
	must(t, node.Stop())
	node.Launch = nil
	must(t, node.Start())
	almanac.tell(t, n, "cluster activate 2 --admin $ADMIN", note(4, century))
	oneTrade()
	_, _ = almanac.try(t, n.expand("call Poison --to $TO --timeout 300ms")...) // It is never answered.
	testenv.Await(t, "the halt", func() bool { return almanac.status(t, node).Poison != nil })
	almanac.tell(t, n, fmt.Sprint("skip ", almanac.status(t, node).Poison.Sequence, " --yes --admin $ADMIN"), note(5, 0))
	awaitTimers(2)
	must(t, node.Stop())
	g.pack(t, "almanac", filesIn(t, data))

	// The almanac's own state never gains a field, so its digest pins what service.Save writes.
	g.recordScript(t, "almanac-stopped", almanac, names{"DATA": data},
		"$ journal verify $DATA"+verifiedKeys, "$ journal replay $DATA"+replayedKeys+" state_digest", "$ journal export $DATA", "$ journal export $DATA --events")
	commands := []string{"$ status --admin $ADMIN --json | snapshot service_version timers skipped follows.lineage follows.next", "$ call Count --to $TO"}
	for key := 1; key <= 5; key++ {
		commands = append(commands, fmt.Sprintf(`$ call Look {"Key":%d} --to $TO`, key))
	}
	g.recordScript(t, "almanac-running", almanac, namesOf(almanac.start(t, data), nil),
		append(commands, `$ call Silence {"Key":2} --to $TO`, `? call Silence {"Key":3} --to $TO`, `$ call Silence {"Key":4} --to $TO`)...)
}

// recordCluster loses a, the first primary, and puts d in its place. One client's key is revoked by a
// push, which only the members' own directories then know.
func (g generation) recordCluster(t *testing.T) {
	holdMemberAddrs(t)
	dir, keys, pushed := t.TempDir(), g.unpack(t, "test-keys"), g.unpack(t, "test-keys")
	nodes := map[string]*child.Node{}
	n := names{"KEYS": keys, "PUSHED": pushed}
	for _, name := range []string{"a", "b", "c", "d"} {
		nodes[name] = member(t, dir, keys, name)
		must(t, nodes[name].Start())
		n[strings.ToUpper(name)] = nodes[name].Admin.String()
	}
	const operator, trader = " --key $KEYS/" + operatorKey, " --key $KEYS/" + clientKey
	spindle.tell(t, namesOf(nodes["a"], n), "cluster init $A $B $C"+operator, place(1, "AAA", "sell", 10, 101)+trader)
	nodes["a"].Kill()
	testenv.Await(t, "the failover", func() bool { return spindle.status(t, nodes["b"], n.expand(operator)...).Role == "primary" })
	spindle.tell(t, namesOf(nodes["b"], n), place(2, "AAA", "sell", 20, 101)+trader, "cluster replace a $D --yes --admin $B"+operator,
		"snapshot --admin $B"+operator, place(3, "AAA", "buy", 30, 99)+trader,
		"keys revoke client 8 --dir $PUSHED", "keys push --dir $PUSHED --admin $B,$C,$D"+operator)
	awaitPrimary(t, keys, nodes["b"])
	for _, name := range []string{"c", "d", "b"} {
		must(t, nodes[name].Stop())
	}
	must(t, os.RemoveAll(filepath.Join(dir, "a")))
	g.pack(t, "cluster", filesIn(t, dir))

	g.recordScript(t, "cluster-stopped", spindle, names{"DATA": dir},
		"$ journal verify $DATA/b"+verifiedKeys, "$ journal replay $DATA/b"+replayedKeys, "$ journal replay $DATA/d"+replayedKeys)
	g.recordScript(t, "cluster-running", spindle, namesOf(startCluster(t, dir, keys), n),
		"$ status --admin $ADMIN"+operator+" --json | events cluster.lineage cluster.members.name cluster.members.id cluster.members.role cluster.members.votes keys.list_version keys.clients",
		"$ call GetOrders {} --to $TO"+trader, "$ "+place(4, "AAA", "buy", 15, 101)+trader, `$ call GetDepth {"Instrument":"AAA"} --to $TO`+trader)
}
