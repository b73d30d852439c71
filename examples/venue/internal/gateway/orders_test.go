package gateway

import (
	"strings"
	"testing"

	"github.com/spindle/spindle/appliance/exchange"
)

func TestBothSidesHearOfATrade(t *testing.T) {
	f := newFloor(t)
	ana, ben := f.logOn("ANA"), f.logOn("BEN")
	ana.buy("a1", 10, "100.25")
	ana.buy("7", 20, "100")
	ana.gets("150=0|39=0|11=a1|38=10|151=10|14=0|44=100.25", "150=0|11=7|37=1-7|44=100.00")

	ben.sell("7", 40, "99.5", "59=3")
	taken := ben.gets("150=0|37=2-7|59=3", "150=F|39=1|32=10|31=100.25|151=30|851=2")
	ben.gets("150=F|32=20|31=100.00|14=30|6=100.08333333", "150=4|39=4|151=0|14=30|58=immediate-or-cancel")
	ana.gets("150=F|39=2|11=a1|32=10|151=0|851=1|527="+taken["527"], "150=F|39=2|11=7|6=100")

	ana.buy("own1", 5, "90")
	ana.sell("own2", 5, "90")
	ana.gets("150=0|11=own1", "150=0|11=own2", "150=F|11=own1|39=2", "150=F|11=own2|39=2")
}

func TestOnlyASmallerQuantityKeepsItsPlace(t *testing.T) {
	f := newFloor(t)
	ana, ben := f.logOn("ANA"), f.logOn("BEN")
	ana.buy("first", 10, "100")
	ana.buy("second", 10, "100")
	ana.replaceBuy("first", "f2", 8, "100")
	ana.replaceBuy("f2", "f3", 6, "100")
	ana.gets("150=0", "150=0", "150=5|41=first|11=f2|38=8|151=8", "150=5|41=f2|11=f3|38=6|151=6")
	ana.buy("first", 1, "100")
	ana.gets("150=8|103=6|11=first")
	ben.sell("s1", 2, "100")
	ana.gets("150=F|11=f3|14=2|151=4")

	ana.replaceBuy("f3", "f4", 9, "100")
	ana.gets("150=5|39=1|38=9|14=2|151=7")
	ben.sell("s2", 1, "100")
	ana.gets("150=F|11=second")

	ben.sell("s3", 3, "101")
	ben.gets("150=0", "150=F", "150=0", "150=F", "150=0|11=s3")
	ana.replaceBuy("f4", "f5", 9, "101")
	ana.gets("150=5|11=f5|44=101.00|151=7", "150=F|11=f5|32=3|14=5|151=4|851=2")

	ana.replaceBuy("f5", "f6", 4, "101") // Less than was filled.
	ana.gets("150=5|39=2|38=5|14=5|151=0")
	ana.cancelBuy("f6", "f7")
	ana.cancelBuy("second", "c")
	ana.gets("35=9|102=0|39=2|434=1|41=f6", "150=4|39=4|11=c|41=second|14=1")
}

func TestWhatCannotBeDoneIsRejected(t *testing.T) {
	f := newFloor(t)
	ana, ben := f.logOn("ANA"), f.logOn("BEN")
	ana.buy("1", 10, "100")
	ana.gets("150=0")
	for _, c := range [][3]string{
		{"D", "11=a|55=NONE|54=1|40=2|38=1|44=1", "150=8|39=8|103=1|11=a|55=NONE"},
		{"D", "11=b|55=ACME|54=5|40=2|38=1|44=1", "150=8|103=11|54=5"},
		{"D", "11=c|55=ACME|54=1|40=1|38=1", "150=8|103=11|58=OrdType"},
		{"D", "11=d|55=ACME|54=1|40=2|38=1|44=1|59=1", "150=8|103=11|58=TimeInForce"},
		{"D", "11=e|55=ACME|54=1|40=2|38=1|44=1|111=1", "150=8|103=11|58=MaxFloor"},
		{"D", "11=f|55=ACME|54=1|40=2|38=1.5|44=1", "150=8|103=13"},
		{"D", "11=g|55=ACME|54=1|40=2|38=0|44=1", "150=8|103=13"},
		{"D", "11=h|55=ACME|54=1|40=2|38=1|44=100.1", "150=8|58=not a multiple of 0.25"},
		{"D", "11=i|55=ACME|54=1|40=2|38=1|44=1e2", "150=8|58=Price"},
		{"D", "11=j|55=ACME|54=1|40=2|38=1", "150=8|58=Price"},
		{"D", "11=1|55=ACME|54=1|40=2|38=1|44=1", "150=8|103=6|39=0|38=10"},
		{"D", "11=a|55=ACME|54=1|40=2|38=1|44=1", "150=8|103=6|39=8"},
		{"D", "97=Y|11=1|55=ACME|54=1|40=2|38=10|44=100", "150=I|39=0|151=10"},
		{"D", "55=ACME|54=1|40=2|38=1|44=1", "35=3|373=1|371=11"},
		{"D", "11=k|55=ACME|54=Z|40=2|38=1|44=1", "35=3|373=5|371=54"},
		{"D", "11=l|55=ACME|54=1|40=2|38=|44=1", "35=3|373=4|371=38"},
		{"D", "11=m|55=ACME|54=1|40=2|38=1|44=1|44=2", "35=3|371=44"},
		{"D", "11=" + strings.Repeat("n", 65) + "|55=ACME|54=1|40=2|38=1|44=1", "35=3|371=11|58=64 bytes"},
		{"R", "131=quote", "35=j|380=3"},
		{"F", "41=none|11=o|55=ACME|54=1", "35=9|102=1|37=NONE|39=8|434=1"},
		{"F", "41=1|11=p|55=ACME|54=2", "35=9|102=99|39=0"},
		{"F", "41=1|11=p|55=ACME|54=1", "35=9|102=6"},
		{"G", "41=1|11=q|55=ACME|54=1|40=2|38=5|44=0", "35=9|434=2|58=Price"},
	} {
		ana.send(c[0], c[1])
		ana.gets(c[2])
	}
	ben.cancelBuy("1", "theft")
	ben.gets("35=9|102=1")
	ben.sell("s", 10, "100")
	ana.gets("150=F|11=1|39=2")
}

func TestTradersHearOfTheOperatorsControls(t *testing.T) {
	f := newFloor(t)
	ana := f.logOn("ANA")
	ana.buy("1", 10, "100")
	ana.gets("150=0")

	operate(f, exchange.SetBand{Instrument: acme, High: 440})
	ana.buy("2", 1, "110.25")
	ana.replaceBuy("1", "1b", 20, "111")
	ana.gets("150=8|39=8|103=3|11=2", "35=9|102=2|39=0|11=1b")
	operate(f, exchange.SetHalt{Instrument: acme, Halted: true})
	ana.buy("3", 1, "100")
	ana.cancelBuy("3", "3b")
	ana.gets("150=8|103=2|11=3", "35=9|39=8|11=3b")
	ana.replaceBuy("1", "1c", 7, "100")
	ana.gets("150=5|38=7|151=7")
	operate(f, exchange.SetHalt{Instrument: acme})

	operate(f, exchange.SetSelfTrade{Client: 1, Policy: exchange.CancelTaker})
	ana.sell("4", 1, "100")
	ana.gets("150=0", "150=4|11=4|58=self-trade")
	operate(f, exchange.MassCancel{})
	ana.gets("150=4|11=1c|58=operator")
}
