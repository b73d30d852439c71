package gateway

import (
	"context"

	"github.com/quickfixgo/enum"
	"github.com/quickfixgo/quickfix"
	"github.com/quickfixgo/tag"

	"github.com/spindle/spindle/examples/venue/internal/acceptor"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/store"
)

// Echo is the benchmark's floor: the same acceptor and store, with nothing behind them. It answers
// each message with an ExecutionReport.
func Echo(ctx context.Context, v *config.Venue, o Options) error {
	return withAcceptor(v, o, func(s *store.Store, a *acceptor.Acceptor) error {
		for _, t := range v.Traders {
			session := a.Session(t.CompID)
			session.Handler = echo{s, session}
		}
		o.serve(ctx, a)
		return nil
	})
}

type echo struct {
	store   *store.Store
	session *acceptor.Session
}

func (echo) LoggedOn(bool) {}
func (echo) LoggedOff()    {}

func (e echo) Receive(m *quickfix.Message) quickfix.MessageRejectError {
	report := mirror(m, enum.ExecType_NEW, enum.OrdStatus_NEW)
	quantity, _ := m.Body.GetString(tag.OrderQty)
	report.Body.SetString(tag.OrderQty, quantity).SetString(tag.LeavesQty, quantity)
	e.session.Take(e.store.Batch(), report)
	return nil
}
