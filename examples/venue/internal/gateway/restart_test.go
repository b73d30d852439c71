package gateway

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/venuetest"
	"github.com/spindle/spindle/netpath/client"
)

// A report that has left is on disk, and so is its number.
func TestWhatATraderHasHeardOutlivesThePower(t *testing.T) {
	f := newFloor(t)
	ana := f.logOn("ANA")
	ana.buy("1", 10, "100")
	ana.gets("150=0")
	ana.hangUp()
	f.losePower()

	_, err := client.Call[exchange.Ack](t.Context(), f.native(f.Config.Traders[1].Key),
		exchange.Place{ID: 1, Price: 400, Quantity: 3, Instrument: acme, Side: exchange.Sell})
	f.must(err)
	ana.logOn()
	ana.gets("150=F|11=1|14=3")
	ana.ping()
}

// The order is IOC, so the engine has no id by which to refuse a second.
func TestARequestThatHasLeftIsNeitherDoubledNorLost(t *testing.T) {
	f := newFloor(t)
	engine, node := f.native(f.Config.Operator.ClientKey), f.Shards[0].Nodes[0]
	ana, ben := f.logOn("ANA"), f.logOn("BEN")
	ben.sell("first", 1, "200")
	ben.gets("150=0")
	ana.buy("wall", 1000, "100")
	ana.gets("150=0")

	node.Signal(syscall.SIGSTOP)
	ben.sell("once", 1, "100", "59=3")
	venuetest.Await(t, "a request in the engine's socket", func() bool { return unread(t, f.Config.Shards[0].Requests[0].Port()) })
	left := f.disk.CrashClone(vfs.CrashCloneCfg{})
	ana.hangUp()
	ben.hangUp()
	f.stop()
	node.Signal(syscall.SIGCONT)
	venuetest.Await(t, "a trade", func() bool { return f.bids(engine) < 1000 })
	f.disk = left
	f.start()

	ben.logOn()
	ben.gets("150=0|11=once", "150=F|11=once|39=2")
	ben.sell("next", 100, "100", "59=3")
	ben.gets("150=0|11=next", "150=F|11=next")
	if left := f.bids(engine); left != 899 {
		t.Errorf("the book has %d", left)
	}
}

// unread reports whether datagrams wait at a port of loopback.
func unread(t *testing.T, port uint16) bool {
	sockets, err := os.ReadFile("/proc/net/udp")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(sockets)) {
		if f := strings.Fields(line); f[1] == fmt.Sprintf("0100007F:%04X", port) && !strings.HasSuffix(f[4], ":00000000") {
			return true
		}
	}
	return false
}

func TestASessionThatTheEngineForgotIsReplaced(t *testing.T) {
	f := newFloor(t)
	ana := f.logOn("ANA")
	ana.buy("1", 10, "100")
	ana.gets("150=0")
	key, err := client.LoadKey(f.Config.Traders[0].Key)
	f.must(err)
	for range 2048 { // As many as a client may have.
		s, err := client.Dial(t.Context(), client.Options{Addrs: f.Config.Shards[0].Requests, Key: key, Window: 1})
		f.must(err)
		f.must(s.Detach())
	}
	ana.buy("2", 5, "100")
	ana.cancelBuy("1", "3")
	ana.gets("150=0|11=2", "150=4|11=3")
	if left := f.bids(f.native(f.Config.Operator.ClientKey)); left != 5 {
		t.Errorf("the book has %d", left)
	}
}

func TestAShardWithAnotherHistoryIsRejoined(t *testing.T) {
	f := newFloor(t)
	ana, node := f.logOn("ANA"), f.Shards[0].Nodes[0]
	ana.buy("1", 10, "100")
	ana.gets("150=0")
	node.Kill()
	f.must(os.RemoveAll(filepath.Join(filepath.Dir(f.ConfigPath), "shards", node.Name)))
	f.must(node.Start(t.Context()))
	ana.cancelBuy("1", "2")
	ana.ping()
	f.stop()
	ana.gets("35=5|58=stopping")

	o := f.options()
	o.Rejoin = []string{"a"}
	f.must(Run(t.Context(), f.Config, o))
	f.start()
	ana.logOn()
	ana.buy("3", 7, "100")
	ana.gets("35=9|11=2|58=history was lost", "150=4|11=1|58=history was lost", "150=0|11=3")
	if left := f.bids(f.native(f.Config.Operator.ClientKey)); left != 7 {
		t.Errorf("the book has %d", left)
	}
}

func TestTheTableCannotChangeUnderOpenOrders(t *testing.T) {
	f := newFloor(t)
	ana := f.logOn("ANA")
	ana.buy("1", 10, "100")
	ana.gets("150=0")
	ana.hangUp()
	f.stop()
	f.Config.Instruments[0] = venuetest.Instrument(t, "ACME", "0.01", "a")
	if err := Run(t.Context(), f.Config, f.options()); err == nil || !strings.Contains(err.Error(), "tick 0.25") {
		t.Errorf("another tick: %v", err)
	}
	f.Config.Traders[0].CompID = "EVE"
	if err := Run(t.Context(), f.Config, f.options()); err == nil || !strings.Contains(err.Error(), "belong to the trader ANA") {
		t.Errorf("another trader: %v", err)
	}
}
