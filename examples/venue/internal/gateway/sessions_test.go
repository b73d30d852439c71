package gateway

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/venuetest"
	"github.com/spindle/spindle/netpath/client"
)

// bids returns the quantity that the engine has at its best bid.
func (f *floor) bids(s *client.Session) int64 {
	depth, err := client.Query[exchange.Depth](f.t.Context(), s, exchange.GetDepth{Instrument: acme})
	f.must(err)
	if depth.Bids.Len() == 0 {
		return 0
	}
	return depth.Bids.Items()[0].Quantity
}

func (p *peer) isDropped() {
	p.t.Helper()
	if rest, _ := io.ReadAll(p.in); bytes.Count(rest, []byte("\x0135=")) != bytes.Count(rest, []byte("\x0135=1\x01")) {
		p.t.Fatalf("%s got %q", p.name, rest)
	}
}

func TestAStrangerCannotTouchASession(t *testing.T) {
	f := newFloor(t)
	ana := f.logOn("ANA")
	ana.buy("1", 10, "100")
	ana.gets("150=0")
	second := &peer{floor: f, name: "ANA"}
	second.dial()
	second.send("A", "98=0|108=30|141=Y|553=ANA|554="+f.Passwords["ANA"])
	second.isDropped()
	ana.ping()
	ana.send("5", "")
	ana.gets("35=5")
	ana.isDropped()

	for _, c := range [][4]string{
		{"NOBODY", "A", "98=0|108=30|553=NOBODY|554=guess", "unknown trader or wrong password"},
		{"ANA", "A", "98=0|108=30|141=Y|553=ANA|554=guess", "unknown trader or wrong password"},
		{"ANA", "A", "98=0|108=30|141=Y|553=BEN|554=" + f.Passwords["BEN"], "unknown trader or wrong password"},
		{"ANA", "A", "98=0|108=0|553=ANA|554=" + f.Passwords["ANA"], "HeartBtInt"},
		{"ANA", "A", "52=20200101-00:00:00|98=0|108=30|141=Y|553=ANA|554=" + f.Passwords["ANA"], "SendingTime"},
		{"ANA", "F", "41=1|11=2|55=ACME|54=1", "must be a Logon"},
	} {
		stranger := &peer{floor: f, name: c[0]}
		stranger.dial()
		stranger.send(c[1], c[2])
		if m := stranger.read(); m["35"] != "5" || !strings.Contains(m["58"], c[3]) {
			t.Errorf("%v got %v", c, m)
		}
		stranger.isDropped()
	}
	ana.logOn()
	ana.cancelBuy("1", "2")
	ana.gets("150=4|11=2")
}

func TestAGarbledMessageIsNotActedOn(t *testing.T) {
	f := newFloor(t)
	ana := f.logOn("ANA")
	_, err := ana.conn.Write(bytes.Replace(ana.encode(2, "D", "11=1|55=ACME|54=1|40=2|38=10|44=100"), []byte("38=10"), []byte("38=90"), 1))
	f.must(err)
	ana.gets("35=5|58=CheckSum")
	ana.isDropped()
	ana.logOn()
	ana.buy("1", 10, "100")
	ana.gets("150=0|38=10")
}

func TestOrdersAreCancelledOnDisconnectIfAsked(t *testing.T) {
	f := newFloor(t)
	engine := f.native(f.Config.Operator.ClientKey)
	ana, ben := f.logOn("ANA", "8013=Y"), f.logOn("BEN")
	ben.buy("kept", 1, "100")
	ben.gets("150=0")
	ben.hangUp()
	ana.buy("1", 10, "100")
	ana.gets("150=0")
	ana.hangUp()
	venuetest.Await(t, "the cancel", func() bool { return f.bids(engine) == 1 })
	ana.logOn("8013=Y")
	ana.gets("150=4|11=1|58=on disconnect")

	// The gateway's own death is a disconnect too. The engine is down, so that the old gateway's end does nothing.
	ana.buy("2", 10, "100")
	ana.gets("150=0")
	f.Shards[0].Nodes[0].Kill()
	f.losePower()
	f.must(f.Shards[0].Nodes[0].Start(t.Context()))
	venuetest.Await(t, "the cancel", func() bool { return f.bids(engine) == 1 })
}

func TestAResetOfTheNumbersLosesNoReport(t *testing.T) {
	f := newFloor(t)
	ana, ben := f.logOn("ANA"), f.logOn("BEN")
	ana.buy("1", 10, "100")
	ana.gets("150=0")
	ana.receipts = true
	ana.gets("35=1")
	ana.receipts = false
	ana.ping()
	ben.sell("1", 4, "100")
	ben.gets("150=0", "150=F")
	ana.send("5", "") // It does not read on, so this proves nothing.
	ana.hangUp()
	f.stop() // So that the fill has been stored before the reset.
	f.start()

	ana = f.logOn("ANA", "141=Y")
	fill := ana.gets("150=F|32=4")
	ana.ping()
	ana.hangUp()
	ana = f.logOn("ANA", "141=Y")
	ana.gets("150=F|97=Y|17=" + fill["17"])
	ana.buy("1", 10, "100")
	ana.gets("150=8|103=6")
}
