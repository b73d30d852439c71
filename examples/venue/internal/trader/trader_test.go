package trader_test

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/quickfixgo/enum"

	"github.com/spindle/spindle/examples/venue/internal/trader"
	"github.com/spindle/spindle/examples/venue/internal/venuetest"
)

// peer plays a gateway that goes wrong, message by message. In its text | stands for FIX's separator.
type peer struct {
	t        *testing.T
	listener net.Listener
	conn     net.Conn
	in       *bufio.Reader
	sent     int

	trader *trader.Trader
	dialed chan error // Gives trader.
	ctx    context.Context
}

// call has a trader call a new peer, which then owes the answer to its Logon.
func call(t *testing.T) *peer {
	venuetest.Slow(t) // A quickfix session starts on a whole second.
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	p := &peer{t: t, listener: listener, dialed: make(chan error, 1), ctx: ctx}
	t.Cleanup(func() {
		cancel()
		_, _ = listener.Close(), p.conn.Close()
		if p.trader != nil {
			_ = p.trader.Close()
		}
	})
	o := trader.Options{Address: netip.MustParseAddrPort(listener.Addr().String()), Venue: "VENUE", CompID: "ANA", Password: "secret", Dictionary: venuetest.Dictionary(t)}
	go func() {
		var err error
		p.trader, err = trader.Dial(ctx, o)
		p.dialed <- err
	}()
	p.accept()
	p.expect("35=A", "34=1", "141=Y", "553=ANA", "554=secret")
	return p
}

func loggedOn(t *testing.T) *peer {
	p := call(t)
	p.send("A", "98=0|108=30|141=Y|")
	must(t, <-p.dialed)
	return p
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (p *peer) accept() {
	conn, err := p.listener.Accept()
	must(p.t, err)
	must(p.t, conn.SetDeadline(time.Now().Add(20*time.Second))) // Before a heartbeat is due.
	p.conn, p.in = conn, bufio.NewReader(conn)
}

func (p *peer) expect(fields ...string) {
	p.t.Helper()
	var message, field string
	for !strings.HasPrefix(field, "10=") {
		var err error
		field, err = p.in.ReadString(1)
		must(p.t, err)
		message += strings.ReplaceAll(field, "\x01", "|")
	}
	for _, field := range fields {
		if !strings.Contains(message, "|"+field+"|") {
			p.t.Fatalf("no %s in %s", field, message)
		}
	}
}

func (p *peer) send(kind, body string) {
	p.sent++
	body = fmt.Sprintf("35=%s|34=%d|49=VENUE|52=%s|56=ANA|%s", kind, p.sent, time.Now().UTC().Format("20060102-15:04:05.000"), body)
	text := strings.ReplaceAll(fmt.Sprintf("8=FIX.4.4|9=%d|%s", len(body), body), "|", "\x01")
	var sum byte
	for _, b := range []byte(text) {
		sum += b
	}
	_, err := fmt.Fprintf(p.conn, "%s10=%03d\x01", text, sum)
	must(p.t, err)
}

func TestARefusedLogonGivesItsReason(t *testing.T) {
	p := call(t)
	p.send("5", "58=wrong password|")
	if err := <-p.dialed; err == nil || !strings.Contains(err.Error(), "wrong password") {
		t.Fatal(err)
	}
}

const fill = "37=1|11=one|17=e|150=F|39=1|55=AAPL|54=1|32=4|31=1.25|151=6|14=4|6=1.25|"

func TestAFaultEndsTheSession(t *testing.T) {
	for name, c := range map[string]struct{ kind, body, want string }{
		"a required field is missing": {"8", strings.Replace(fill, "37=1|", "", 1), "the trader rejected"},
		"a field of a later version":  {"8", fill + "880=m|", "the trader rejected"},
		"part of a share":             {"8", strings.Replace(fill, "32=4", "32=4.5", 1), "field 32 is not a whole quantity"},
		"a session reject":            {"3", "45=2|58=no|", "the gateway rejected"},
		"a business reject":           {"j", "372=D|380=3|", "other than a report"},
	} {
		t.Run(name, func(t *testing.T) {
			p := loggedOn(t)
			p.send("8", fill)
			if r, err := p.trader.Next(p.ctx); err != nil || r.ClOrdID != "one" || r.ExecType != enum.ExecType_TRADE || r.LastQty != 4 || r.LastPx != "1.25" || r.LeavesQty != 6 {
				t.Fatalf("%+v, %v", r, err)
			}
			p.send(c.kind, c.body)
			_, next := p.trader.Next(p.ctx)
			must(t, p.conn.Close())
			for _, err := range []error{next, p.trader.Send(trader.Order{}), p.trader.Close()} {
				if err == nil || !strings.Contains(err.Error(), c.want) {
					t.Errorf("%v, want %q", err, c.want)
				}
			}
		})
	}
}

func TestARequestMadeDuringALogonIsNotLost(t *testing.T) {
	p := loggedOn(t)
	must(t, p.conn.Close())
	p.accept()
	p.expect("35=A", "34=2")
	must(t, p.trader.Send(trader.Cancel{ClOrdID: "two", OrigClOrdID: "one", Symbol: "AAPL", Side: enum.Side_BUY}))
	p.send("A", "98=0|108=30|")
	p.expect() // The request itself, or the heartbeat after its gap.
	p.send("2", "7=3|16=3|")
	for !strings.Contains(p.peek(), "\x0135=F\x01") {
		p.expect("35=0")
	}
	p.expect("34=3", "43=Y", "11=two", "41=one")
}

// peek returns the start of the next message.
func (p *peer) peek() string {
	start, err := p.in.Peek(24)
	must(p.t, err)
	return string(start)
}
