package ledger

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/appliance/servicetest"
)

const alice, bob = 2, 3

func pay(from uint32, legs ...Leg) Transfer {
	t := Transfer{From: from}
	for _, leg := range legs {
		_ = t.Legs.Append(leg) // No test has too many.
	}
	return t
}

// funded gives alice 100, and bob nothing.
func funded(t *testing.T) *servicetest.Kit {
	k := servicetest.New(t, New)
	_, err1 := servicetest.Call[Account](k, alice, Open{Account: alice})
	_, err2 := servicetest.Call[Account](k, bob, Open{Account: bob})
	_, err3 := servicetest.Call[Account](k, Treasurer, pay(House, Leg{alice, 100}))
	if err := errors.Join(err1, err2, err3); err != nil {
		t.Fatal(err)
	}
	return k
}

func expect(t *testing.T, k *servicetest.Kit, account uint32, balance, held int64) {
	t.Helper()
	if a, err := servicetest.Query[Account](k, account, Balance{account}); a.Balance != balance || a.Held != held {
		t.Errorf("account %d has %+v (%v), want %d with %d held", account, a, err, balance, held)
	}
}

func TestATransferPaysAllItsLegsOrNone(t *testing.T) {
	k := funded(t)
	for _, c := range []struct {
		client   uint32
		transfer Transfer
		want     error
	}{
		{alice, pay(alice, Leg{bob, 60}, Leg{House, 41}), errFunds},
		{alice, pay(alice, Leg{bob, 1}, Leg{99, 1}), errAccount},
		{alice, pay(alice, Leg{bob, 5}, Leg{bob, -5}), errAmount},
		{alice, pay(alice, Leg{bob, 2}, Leg{bob, math.MaxInt64}), errAmount},
		{alice, pay(alice), errAmount},
		{bob, pay(alice, Leg{bob, 1}), errForbidden},
		{bob, pay(House, Leg{bob, 1}), errForbidden},
		{Treasurer, pay(House, Leg{bob, MaxBalance}), errFull},
		{alice, pay(alice, Leg{bob, 60}, Leg{House, 30}), nil},
	} {
		if _, err := servicetest.Call[Account](k, c.client, c.transfer); !errors.Is(err, c.want) {
			t.Errorf("%+v: got %v, want %v", c.transfer, err, c.want)
		}
	}
	expect(t, k, alice, 10, 0)
	expect(t, k, bob, 60, 0)
	k.Check()
}

func TestAHoldEndsOnce(t *testing.T) {
	k := funded(t)
	for id := range uint64(3) {
		if _, err := servicetest.Call[Account](k, alice, Hold{alice, bob, id, 30, 1000}); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := servicetest.Call[Account](k, alice, pay(alice, Leg{bob, 11})); !errors.Is(err, errFunds) {
		t.Errorf("spending what is held: %v", err)
	}
	k.Advance(999 * time.Millisecond)
	_, err1 := servicetest.Call[Ended](k, bob, Capture{alice, 0})
	_, err2 := servicetest.Call[Ended](k, alice, Release{alice, 1})
	_, stranger := servicetest.Call[Ended](k, 9, Capture{alice, 2})
	expect(t, k, alice, 70, 30)
	k.Stall(time.Millisecond)
	_, late := servicetest.Call[Ended](k, bob, Capture{alice, 2})
	k.Advance(0)
	want := []Ended{{alice, 0, true, false}, {alice, 1, false, false}, {alice, 2, false, true}}
	if got := servicetest.Events[Ended](k); !slices.Equal(got, want) || errors.Join(err1, err2) != nil || stranger == nil || late == nil {
		t.Errorf("got %+v, and the errors %v, %v, %v and %v", got, err1, err2, stranger, late)
	}
	expect(t, k, alice, 70, 0)
	expect(t, k, bob, 30, 0)
	k.Check()
}

func TestTheBuyerPaysForATrade(t *testing.T) {
	k := funded(t)
	servicetest.Deliver(k, "exchange", exchange.Trade{Price: 7, Quantity: 2, TakerClient: alice, MakerClient: bob, TakerSide: exchange.Buy})
	servicetest.Deliver(k, "exchange", exchange.Trade{Price: 5, Quantity: 1, TakerClient: alice, MakerClient: 9, TakerSide: exchange.Sell})
	servicetest.Deliver(k, "exchange", exchange.Trade{Price: 1 << 32, Quantity: 1<<32 + 1, TakerClient: alice, MakerClient: bob, TakerSide: exchange.Buy})
	expect(t, k, alice, 91, 0)
	expect(t, k, bob, 14, 0)
	expect(t, k, 9, -5, 0)
	if got := servicetest.Events[Unsettled](k); len(got) != 1 {
		t.Errorf("a value that overflows gives %v", got)
	}
	k.Check()
}

func TestMoneyIsConserved(t *testing.T) {
	k, r := funded(t), rand.New(rand.NewPCG(1, 2))
	account := func() uint32 { return r.Uint32N(6) }
	amount := func() int64 { return []int64{r.Int64N(30), r.Int64N(30), r.Int64N(MaxBalance), r.Int64()}[r.IntN(4)] }
	for range 500 {
		switch r.IntN(6) { // A rejection is as good as a reply here.
		case 0:
			_, _ = servicetest.Call[Account](k, Treasurer, pay(account(), Leg{account(), amount()}, Leg{account(), amount()}))
		case 1, 2:
			_, _ = servicetest.Call[Account](k, Treasurer, Hold{account(), account(), r.Uint64N(2), amount(), r.Uint32N(100)})
		case 3:
			_, _ = servicetest.Call[Ended](k, Treasurer, Capture{account(), r.Uint64N(2)})
		case 4:
			servicetest.Deliver(k, "exchange", exchange.Trade{Price: amount(), Quantity: 2, TakerClient: account(), MakerClient: account()})
		case 5:
			k.Advance(20 * time.Millisecond)
		}
		l, held := k.Service().(*ledger), int64(0)
		for _, leg := range l.holds {
			held += leg.Amount
		}
		if totals, _ := servicetest.Query[Totals](k, Treasurer, Audit{}); totals.Balance != 0 || totals.Held != held {
			t.Fatalf("the totals are %+v, and the holds add up to %d", totals, held)
		}
		for id, a := range l.accounts {
			if max(a.Balance, -a.Balance) > MaxBalance || a.Held < 0 {
				t.Fatalf("account %d has %+v", id, a)
			}
		}
	}
	ended := servicetest.Events[Ended](k)
	if !slices.ContainsFunc(ended, func(e Ended) bool { return e.Captured }) || !slices.ContainsFunc(ended, func(e Ended) bool { return e.Expired }) {
		t.Error("no hold was captured, or none expired")
	}
	k.Check()
}
