// Package trader is a small FIX 4.4 initiator, for trying, testing and timing the venue.
//
// It starts its session anew at the first logon. From then on it reconnects by itself and keeps its
// sequence numbers, so what either side missed is sent again. It keeps every request in memory
// until it is closed.
package trader

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"sync/atomic"

	"github.com/quickfixgo/quickfix"
	"github.com/quickfixgo/quickfix/config"

	"github.com/spindle/spindle/examples/venue/internal/calm"
)

// Backlog is how many reports may wait for Next. Beyond that the session stands still.
const Backlog = 1 << 16

// Options say whom to call, and as whom.
type Options struct {
	Address          netip.AddrPort
	Venue            string // The gateway's CompID.
	CompID, Password string
	// Dictionary is a QuickFIX data dictionary file. With one, every message that arrives is
	// validated against it.
	Dictionary string
}

// Trader is one session. Any goroutine may call its methods.
type Trader struct {
	id        quickfix.SessionID
	initiator *quickfix.Initiator
	session   *session
}

// dialed tells sessions apart in quickfix's table, of which a process has only one.
var dialed atomic.Uint64

// Dial returns once the trader is logged on. It keeps trying until the gateway refuses the logon, or ctx ends.
func Dial(ctx context.Context, o Options) (*Trader, error) {
	settings := quickfix.NewSettings()
	id, err := settings.AddSession(o.settings())
	if err != nil {
		return nil, fmt.Errorf("set up the session of %s: %w", o.CompID, err)
	}
	t := &Trader{id: id, session: newSession(o)}
	memory, logs := calm.New(stores{}, t.session.watch)
	if t.initiator, err = quickfix.NewInitiator(t.session, memory, settings, logs); err != nil {
		return nil, fmt.Errorf("set up the session of %s: %w", o.CompID, err)
	}
	if err = t.initiator.Start(); err == nil {
		select {
		case <-t.session.begun:
			return t, nil
		case <-t.session.over.Done():
			err = context.Cause(t.session.over)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	_ = t.Close() // It would only repeat err.
	return nil, fmt.Errorf("log on to %v as %s: %w", o.Address, o.CompID, err)
}

func (o Options) settings() *quickfix.SessionSettings {
	s := quickfix.NewSessionSettings()
	s.Set(config.BeginString, quickfix.BeginStringFIX44)
	s.Set(config.SenderCompID, o.CompID)
	s.Set(config.TargetCompID, o.Venue)
	s.Set(config.SessionQualifier, strconv.FormatUint(dialed.Add(1), 10))
	s.Set(config.SocketConnectHost, o.Address.Addr().String())
	s.Set(config.SocketConnectPort, strconv.Itoa(int(o.Address.Port())))
	s.Set(config.HeartBtInt, "30")
	s.Set(config.ReconnectInterval, "100ms")
	if o.Dictionary != "" {
		s.Set(config.DataDictionary, o.Dictionary)
	}
	return s
}

// Send queues a request and does not wait. While the gateway is away, the request is kept for it.
func (t *Trader) Send(r Request) error {
	if err := context.Cause(t.session.over); err != nil {
		return err
	}
	return quickfix.SendToTarget(r.message(), t.id)
}

// Next waits for the next report. It fails for good once either side has rejected a message as such,
// or a logon was refused.
func (t *Trader) Next(ctx context.Context) (Report, error) {
	select {
	case r := <-t.session.reports:
		return *r, nil
	case <-t.session.over.Done():
		return Report{}, context.Cause(t.session.over)
	case <-ctx.Done():
		return Report{}, context.Cause(ctx)
	}
}

// Logons counts the times that the trader has logged on.
func (t *Trader) Logons() int { return int(t.session.logons.Load()) }

// Close logs out. It returns the fault that ended the session earlier, if one did.
func (t *Trader) Close() error {
	fault := context.Cause(t.session.over)
	t.session.end(errClosed)
	t.initiator.Stop()
	if errors.Is(fault, errClosed) {
		return nil
	}
	return fault
}
