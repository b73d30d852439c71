// Package acceptor keeps the traders' FIX sessions, on quickfixgo and the gateway's store.
//
//	trader ─ TCP or TLS ─ front ─ loopback ─ quickfixgo ─ Handler
//	                        └ commit ─ store ┘
//
// quickfixgo opens its own listener, so what must happen at the socket is done by a front before
// it. That checks a logon before it can touch a session's numbers, and each message's size and
// checksum, which quickfixgo does not. And it lets nothing out until the store has committed, so
// that many messages share one write.
package acceptor

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"strconv"
	"sync"

	"github.com/quickfixgo/quickfix"
	fixconfig "github.com/quickfixgo/quickfix/config"

	"github.com/spindle/spindle/examples/venue/internal/calm"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/store"
)

// Handler is told what one trader does, by one goroutine.
type Handler interface {
	// LoggedOn says whether the Logon asked for cancel on disconnect.
	LoggedOn(cancelOnDisconnect bool)
	LoggedOff()
	// Receive gets each application message once. It either calls Session.Take or returns an error.
	Receive(*quickfix.Message) quickfix.MessageRejectError
}

// Acceptor serves every trader.
type Acceptor struct {
	settings config.Gateway
	store    *store.Store
	log      *slog.Logger
	sessions map[string]*Session // By the trader's CompID.

	listener net.Listener
	inner    *quickfix.Acceptor
	innerAt  netip.AddrPort
	fronts   sync.Map      // The addresses from which the front has reached innerAt.
	greeting chan struct{} // Has room for each connection that has not logged on.
	hashing  chan struct{} // Has room for each password that is being checked.
	serving  sync.WaitGroup
}

// New loads the sessions and takes the port. Give each session a handler, and then Start.
func New(v *config.Venue, s *store.Store, log *slog.Logger) (_ *Acceptor, err error) {
	a := &Acceptor{
		settings: v.Gateway, store: s, log: log, sessions: map[string]*Session{},
		greeting: make(chan struct{}, maxGreeting), hashing: make(chan struct{}, max(1, runtime.NumCPU()/2)),
	}
	for _, t := range v.Traders {
		if a.sessions[t.CompID], err = loadSession(v.Gateway.CompID, t, s); err != nil {
			return nil, err
		}
	}
	if err := a.listen(); err != nil {
		return nil, err
	}
	if err := a.startInner(); err != nil {
		return nil, errors.Join(err, a.listener.Close())
	}
	return a, nil
}

func (a *Acceptor) listen() error {
	var certificates []tls.Certificate
	if a.settings.Certificate != "" {
		certificate, err := tls.LoadX509KeyPair(a.settings.Certificate, a.settings.Key)
		if err != nil {
			return fmt.Errorf("the gateway's certificate and key: %w; give two PEM files", err)
		}
		certificates = append(certificates, certificate)
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(a.settings.Listen))
	if err != nil {
		return fmt.Errorf("%w: stop what uses that address, or set another as the gateway's listen", err)
	}
	if a.listener = listener; certificates != nil {
		a.listener = tls.NewListener(listener, &tls.Config{Certificates: certificates})
	} else if !a.settings.Listen.Addr().IsLoopback() {
		a.log.Warn("passwords and orders cross the network in the clear: set the gateway's certificate and key")
	}
	return nil
}

// startInner tries again if another process takes the free port first. quickfixgo cannot use port 0.
func (a *Acceptor) startInner() (err error) {
	for range 10 {
		if a.innerAt, err = freePort(); err != nil {
			return err
		}
		settings := quickfix.NewSettings()
		settings.GlobalSettings().Set(fixconfig.SocketAcceptHost, a.innerAt.Addr().String())
		settings.GlobalSettings().Set(fixconfig.SocketAcceptPort, strconv.Itoa(int(a.innerAt.Port())))
		for _, s := range a.sessions {
			one := quickfix.NewSessionSettings()
			one.Set(fixconfig.BeginString, s.id.BeginString)
			one.Set(fixconfig.SenderCompID, s.id.SenderCompID)
			one.Set(fixconfig.TargetCompID, s.id.TargetCompID)
			if _, err := settings.AddSession(one); err != nil {
				return err
			}
		}
		stores, logs := calm.New(callbacks{a}, nil)
		if a.inner, err = quickfix.NewAcceptor(callbacks{a}, stores, settings, logs); err != nil {
			return err
		}
		a.inner.SetConnectionValidator(callbacks{a})
		if err = a.inner.Start(); err == nil {
			return nil
		}
		for _, s := range a.sessions {
			err = errors.Join(err, quickfix.UnregisterSession(s.id))
		}
	}
	return err
}

func freePort() (netip.AddrPort, error) {
	l, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.MustParseAddrPort(l.Addr().String()), l.Close()
}

// Session returns a configured trader's.
func (a *Acceptor) Session(compID string) *Session { return a.sessions[compID] }

// Start lets traders in, and returns where.
func (a *Acceptor) Start() netip.AddrPort {
	a.serving.Go(a.accept)
	return netip.MustParseAddrPort(a.listener.Addr().String())
}

// Stop logs every trader out. Nothing may call a session any more.
func (a *Acceptor) Stop() {
	a.Dismiss()
	a.inner.Stop()
}

// Dismiss logs every trader out, and lets none in again. Reports can still be stored for them.
func (a *Acceptor) Dismiss() {
	_ = a.listener.Close() // It may be closed already.
	for _, s := range a.sessions {
		s.dismiss()
	}
	a.serving.Wait()
}
