package gateway

import (
	"strconv"
	"time"

	"github.com/quickfixgo/enum"
	"github.com/quickfixgo/quickfix"
	"github.com/quickfixgo/tag"

	"github.com/spindle/spindle/appliance/exchange"
)

// noOrder is FIX's OrderID for an order that does not exist.
const noOrder = "NONE"

func number(n int64) string { return strconv.FormatInt(n, 10) }

func (d *desk) orderID(o *order) string { return number(int64(d.Client)) + "-" + number(o.id) }

func newReport(kind enum.MsgType, orderID string, status enum.OrdStatus) *quickfix.Message {
	m := quickfix.NewMessage()
	m.Header.SetString(tag.MsgType, string(kind))
	m.Body.SetString(tag.OrderID, orderID).SetString(tag.OrdStatus, string(status)).SetField(tag.TransactTime, quickfix.FIXUTCTimestamp{Time: time.Now()})
	return m
}

// execution reports an order as it now is.
func (d *desk) execution(o *order, what enum.ExecType) *quickfix.Message {
	side, timeInForce := enum.Side_BUY, enum.TimeInForce_DAY
	if o.side == exchange.Sell {
		side = enum.Side_SELL
	}
	if o.ioc {
		timeInForce = enum.TimeInForce_IMMEDIATE_OR_CANCEL
	}
	m, tick := newReport(enum.MsgType_EXECUTION_REPORT, d.orderID(o), o.status()), o.instrument.Tick
	m.Body.SetString(tag.ExecType, string(what)).SetString(tag.ClOrdID, o.name).SetString(tag.Symbol, o.symbol).SetString(tag.Side, string(side)).
		SetString(tag.OrdType, string(enum.OrdType_LIMIT)).SetString(tag.TimeInForce, string(timeInForce)).SetString(tag.Price, tick.Format(o.price)).
		SetString(tag.OrderQty, number(o.quantity)).SetString(tag.LeavesQty, number(o.leaves())).SetString(tag.CumQty, number(o.filled)).
		SetString(tag.AvgPx, tick.Average(&o.value, o.filled))
	return m
}

// answer reports a change that the trader asked for. The order takes the request's name.
func (d *desk) answer(o *order, r *request, what enum.ExecType) *quickfix.Message {
	former := o.name
	d.rename(o, r.name)
	m := d.execution(o, what)
	m.Body.SetString(tag.OrigClOrdID, former)
	return m
}

// mirror reports on a NewOrderSingle that did not become an order.
func mirror(order *quickfix.Message, what enum.ExecType, status enum.OrdStatus) *quickfix.Message {
	m := newReport(enum.MsgType_EXECUTION_REPORT, noOrder, status)
	m.Body.SetString(tag.ExecType, string(what)).SetString(tag.LeavesQty, "0").SetString(tag.CumQty, "0").SetString(tag.AvgPx, "0")
	for _, t := range [...]quickfix.Tag{tag.ClOrdID, tag.Symbol, tag.Side} {
		value, _ := order.Body.GetBytes(t)
		m.Body.SetBytes(t, value)
	}
	return m
}

// named is for the answer to a ClOrdID that its order may no longer have.
func named(report *quickfix.Message, name string) *quickfix.Message {
	report.Body.SetString(tag.ClOrdID, name)
	return report
}

func explained(rejection *quickfix.Message, why *refusal) *quickfix.Message {
	rejection.Body.SetString(tag.OrdRejReason, string(why.order)).SetString(tag.Text, why.text)
	return rejection
}

// cancelReject refuses a change. The order may be nil.
func (d *desk) cancelReject(o *order, r *request, why *refusal) *quickfix.Message {
	orderID, status, to := noOrder, enum.OrdStatus_REJECTED, enum.CxlRejResponseTo_ORDER_CANCEL_REQUEST
	if o != nil {
		orderID, status = d.orderID(o), o.status()
	}
	if r.kind == replace {
		to = enum.CxlRejResponseTo_ORDER_CANCEL_REPLACE_REQUEST
	}
	m := newReport(enum.MsgType_ORDER_CANCEL_REJECT, orderID, status)
	m.Body.SetString(tag.ClOrdID, r.name).SetString(tag.OrigClOrdID, r.former).SetString(tag.CxlRejResponseTo, string(to)).
		SetString(tag.CxlRejReason, string(why.change)).SetString(tag.Text, why.text)
	return m
}
