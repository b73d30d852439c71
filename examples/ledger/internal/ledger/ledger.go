// Package ledger is a service of accounts, transfers and holds. Money is conserved: only move changes
// a balance, and it takes from one account what it gives to another.
package ledger

import (
	"errors"
	"io"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/appliance/service"
)

// Name is the service's.
const Name = "ledger"

// New returns a ledger that has only the house's account.
func New() service.Service {
	return &ledger{accounts: map[uint32]Account{House: {}}, holds: map[HoldID]held{}}
}

type ledger struct {
	accounts map[uint32]Account
	holds    map[HoldID]held
	trades   Trades

	expiries  service.Timer[expiry]
	moved     service.Topic[Moved]
	ended     service.Topic[Ended]
	unsettled service.Topic[Unsettled]
}

type held struct {
	Leg
	untilNs int64
}

func (*ledger) Name() string { return Name }

func (l *ledger) Register(r *service.Registry) {
	service.Handle(r, l.open)
	service.Handle(r, l.transfer)
	service.Handle(r, l.hold)
	service.Handle(r, l.capture)
	service.Handle(r, l.release)
	service.Query(r, l.balance)
	service.Query(r, l.audit)
	service.Follow(r, exchange.Name, l.settle)
	l.expiries = service.OnTimer(r, l.expire)
	l.moved, l.ended, l.unsettled = service.Publish[Moved](r), service.Publish[Ended](r), service.Publish[Unsettled](r)
}

func (l *ledger) Snapshot(w io.Writer) error {
	return errors.Join(service.SaveMap(w, l.accounts), service.SaveMap(w, l.holds), service.Save(w, &l.trades))
}

func (l *ledger) Restore(r io.Reader) error {
	return errors.Join(service.LoadMap(r, l.accounts), service.LoadMap(r, l.holds), service.Load(r, &l.trades))
}

func actsFor(c *service.Context, account uint32) bool {
	return c.Client() == account || c.Client() == Treasurer
}

func (l *ledger) open(c *service.Context, o *Open) (Account, error) {
	a, known := l.accounts[o.Account]
	switch {
	case !actsFor(c, o.Account):
		return Account{}, errForbidden
	case !known && len(l.accounts) >= MaxAccounts:
		return Account{}, errFull
	}
	a.Name = o.Name
	l.accounts[o.Account] = a
	return a, nil
}

func (l *ledger) transfer(c *service.Context, t *Transfer) (Account, error) {
	if err := l.mayPay(c, t.From, t.Legs.Items()...); err != nil {
		return Account{}, err
	}
	for _, leg := range t.Legs.Items() {
		l.move(c, t.From, leg)
	}
	return l.accounts[t.From], nil
}

func (l *ledger) mayPay(c *service.Context, from uint32, legs ...Leg) error {
	payer, err := l.balance(c, &Balance{from})
	if err != nil {
		return err
	}
	var total int64
	for _, leg := range legs {
		if leg.Amount <= 0 || leg.Amount > MaxBalance-total {
			return errAmount
		}
		total += leg.Amount
		if _, known := l.accounts[leg.To]; !known {
			return errAccount
		}
		if !l.fits(from, Leg{leg.To, total}) { // The total, since earlier legs may have paid the same account.
			return errFull
		}
	}
	switch {
	case total == 0:
		return errAmount
	case from != House && total > payer.Balance-payer.Held:
		return errFunds
	}
	return nil
}

func (l *ledger) fits(from uint32, leg Leg) bool {
	payer := l.accounts[from]
	return payer.Balance-payer.Held-leg.Amount >= -MaxBalance && l.accounts[leg.To].Balance+leg.Amount <= MaxBalance
}

func (l *ledger) move(c *service.Context, from uint32, leg Leg) {
	l.change(from, -leg.Amount, 0)
	l.change(leg.To, leg.Amount, 0)
	l.moved.Emit(c, Moved{from, leg.To, leg.Amount})
}

func (l *ledger) change(account uint32, balance, onHold int64) {
	a := l.accounts[account]
	a.Balance, a.Held = a.Balance+balance, a.Held+onHold
	l.accounts[account] = a
}

func (l *ledger) hold(c *service.Context, h *Hold) (Account, error) {
	id, leg, until := HoldID{h.From, h.ID}, Leg{h.To, h.Amount}, c.Time().Add(time.Duration(h.ForMs)*time.Millisecond)
	if err := l.mayPay(c, h.From, leg); err != nil {
		return Account{}, err
	}
	switch _, taken := l.holds[id]; {
	case h.ForMs == 0 || h.ForMs > MaxHoldMs:
		return Account{}, errTime
	case taken:
		return Account{}, errDuplicate
	case len(l.holds) >= MaxHolds:
		return Account{}, errFull
	}
	if err := l.expiries.Set(c, expiry(id), until); err != nil {
		return Account{}, err
	}
	l.holds[id] = held{leg, until.UnixNano()}
	l.change(h.From, 0, h.Amount)
	return l.accounts[h.From], nil
}

func (l *ledger) capture(c *service.Context, r *Capture) (Ended, error) {
	leg, err := l.findHold(c, HoldID(*r))
	if err != nil {
		return Ended{}, err
	}
	if l.accounts[leg.To].Balance+leg.Amount > MaxBalance {
		return Ended{}, errFull
	}
	l.move(c, r.From, leg)
	return l.end(c, Ended{From: r.From, ID: r.ID, Captured: true}), nil
}

func (l *ledger) release(c *service.Context, r *Release) (Ended, error) {
	if _, err := l.findHold(c, HoldID(*r)); err != nil {
		return Ended{}, err
	}
	return l.end(c, Ended{From: r.From, ID: r.ID}), nil
}

// findHold looks at the time itself, since after an outage a request may overtake the timer.
func (l *ledger) findHold(c *service.Context, id HoldID) (Leg, error) {
	h, known := l.holds[id]
	if !known || c.Time().UnixNano() >= h.untilNs || !actsFor(c, id.From) && !actsFor(c, h.To) {
		return Leg{}, errHold // A stranger does not learn that it exists.
	}
	return h.Leg, nil
}

func (l *ledger) expire(c *service.Context, e *expiry) {
	l.end(c, Ended{From: e.From, ID: e.ID, Expired: true})
}

func (l *ledger) end(c *service.Context, e Ended) Ended {
	id := HoldID{e.From, e.ID}
	l.change(e.From, 0, -l.holds[id].Amount)
	delete(l.holds, id)
	l.expiries.Cancel(c, expiry(id))
	l.ended.Emit(c, e)
	return e
}

// settle opens the accounts that it lacks, and may overdraw the buyer: the trade has happened.
func (l *ledger) settle(c *service.Context, t *exchange.Trade) {
	buyer, seller := t.TakerClient, t.MakerClient
	if t.TakerSide == exchange.Sell {
		buyer, seller = seller, buyer
	}
	leg := Leg{seller, t.Price * t.Quantity}
	if t.Price <= 0 || t.Quantity <= 0 || t.Price > MaxBalance/t.Quantity || !l.fits(buyer, leg) || !l.hasRoomFor(buyer, seller) {
		l.trades.Unsettled++
		l.unsettled.Emit(c, Unsettled{buyer, seller, t.Price, t.Quantity})
		return
	}
	l.trades.Settled++
	l.move(c, buyer, leg)
}

func (l *ledger) hasRoomFor(accounts ...uint32) bool {
	count := len(l.accounts)
	for _, account := range accounts {
		if _, known := l.accounts[account]; !known {
			count++
		}
	}
	return count <= MaxAccounts
}

func (l *ledger) balance(c *service.Context, b *Balance) (Account, error) {
	switch a, known := l.accounts[b.Account]; {
	case !actsFor(c, b.Account):
		return Account{}, errForbidden
	case !known:
		return Account{}, errAccount
	default:
		return a, nil
	}
}

// audit may range over a map, because a sum does not depend on the order. It holds up all inputs
// meanwhile, which is why only the treasurer may ask.
func (l *ledger) audit(c *service.Context, _ *Audit) (Totals, error) {
	if c.Client() != Treasurer {
		return Totals{}, errForbidden
	}
	t := Totals{Accounts: uint32(len(l.accounts)), Holds: uint32(len(l.holds)), Trades: l.trades}
	for _, a := range l.accounts {
		t.Balance, t.Held = t.Balance+a.Balance, t.Held+a.Held
	}
	return t, nil
}
