package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/quickfixgo/enum"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/gateway"
	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/examples/venue/internal/trader"
)

// Serve is the child process of a run: the first shard's gateway, or the echo. It writes its
// address, serves until its input ends, and then writes the passages of its orders, both as JSON.
func Serve(ctx context.Context, c *config.Venue, echo bool, log *slog.Logger, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, in) // An error is an end too.
		cancel()
	}()
	serve := gateway.Run
	if echo {
		serve, c.Gateway.Data = gateway.Echo, c.Gateway.Data+"-echo"
	}
	c.Gateway.Listen, c.Shards = netip.AddrPortFrom(c.Gateway.Listen.Addr(), 0), c.Shards[:1]
	var tracing sync.Mutex
	var passages []gateway.Passage
	encoder := json.NewEncoder(out)
	err := serve(ctx, c, gateway.Options{
		Log:       log,
		Listening: func(at netip.AddrPort) { _ = encoder.Encode(at) }, // It fails only if the parent is gone.
		Trace: func(p gateway.Passage) {
			tracing.Lock()
			defer tracing.Unlock()
			passages = append(passages, p)
		},
	})
	if err != nil {
		return err
	}
	return encoder.Encode(passages)
}

// front is a child that runs Serve, and a trader that is logged on to it.
type front struct {
	trader *trader.Trader
	lastID int64
	traced []gateway.Passage // Set by stop.
	stop   func() error
}

func startFront(ctx context.Context, program string, v *local.Venue, echo bool) (*front, error) {
	var log bytes.Buffer
	cmd := exec.Command(program, "bench-front", "--config", v.ConfigPath, fmt.Sprint("--echo=", echo))
	cmd.Stderr, cmd.SysProcAttr = &log, &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for us alone.
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	f, decoder := new(front), json.NewDecoder(out)
	f.stop = sync.OnceValue(func() (err error) {
		if f.trader != nil {
			err = f.trader.Close()
		}
		defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop() // Wait tells of it.
		if failed := errors.Join(in.Close(), decoder.Decode(&f.traced), cmd.Wait()); failed != nil {
			return errors.Join(err, fmt.Errorf("%v: %w\n%s", cmd, failed, &log))
		}
		return err
	})
	o := trader.Options{Venue: v.Config.Gateway.CompID, CompID: compID, Password: v.Passwords[compID]}
	err := decoder.Decode(&o.Address)
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		f.trader, err = trader.Dial(ctx, o)
	}
	if err != nil {
		return nil, errors.Join(err, f.stop())
	}
	return f, nil
}

func (f *front) time(ctx context.Context, s schedule) ([]sample, error) {
	all := s.begin(&f.lastID)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var sending sync.WaitGroup
	sending.Go(func() {
		if err := f.send(ctx, all); err != nil {
			fail(err)
		}
	})
	if err := f.receive(ctx, all); err != nil {
		fail(err)
	}
	sending.Wait()
	return all, context.Cause(ctx)
}

func (f *front) send(ctx context.Context, all []sample) error {
	for i := range all {
		if err := sleepUntil(ctx, all[i].due); err != nil {
			return err
		}
		o, side := orderOf(all[i].id), enum.Side_SELL
		if o.Side == exchange.Buy {
			side = enum.Side_BUY
		}
		err := f.trader.Send(trader.Order{
			ClOrdID: strconv.FormatInt(o.ID, 10), Symbol: symbol, Side: side, Price: strconv.FormatInt(o.Price, 10), Quantity: o.Quantity,
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *front) receive(ctx context.Context, all []sample) error {
	for i := range all {
		r, err := f.trader.Next(ctx)
		if err != nil {
			return err
		}
		if r.ExecType != enum.ExecType_NEW || r.ClOrdID != strconv.FormatInt(all[i].id, 10) {
			return fmt.Errorf("in place of the acceptance of order %d came %+v", all[i].id, r)
		}
		all[i].read, all[i].answered = r.Read, r.Arrived
	}
	return nil
}
