package trader

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/quickfixgo/enum"
	"github.com/quickfixgo/quickfix"
	"github.com/quickfixgo/tag"
)

// Request is an Order, a Cancel or a Replace.
type Request interface{ message() *quickfix.Message }

// Order is a NewOrderSingle, with a limit.
type Order struct {
	ClOrdID, Symbol string
	Side            enum.Side
	Price           string // A decimal number.
	Quantity        int64
	IOC             bool // Otherwise it is a day order.
}

// Cancel is an OrderCancelRequest.
type Cancel struct {
	ClOrdID, OrigClOrdID, Symbol string
	Side                         enum.Side
}

// Replace is an OrderCancelReplaceRequest.
type Replace struct {
	ClOrdID, OrigClOrdID, Symbol string
	Side                         enum.Side
	Price                        string
	Quantity                     int64 // The new total, with what has been filled.
}

func (o Order) message() *quickfix.Message {
	m := newRequest(enum.MsgType_ORDER_SINGLE, o.ClOrdID, o.Symbol, o.Side)
	setLimit(m, o.Price, o.Quantity)
	if o.IOC {
		m.Body.SetString(tag.TimeInForce, string(enum.TimeInForce_IMMEDIATE_OR_CANCEL))
	}
	return m
}

func (c Cancel) message() *quickfix.Message {
	m := newRequest(enum.MsgType_ORDER_CANCEL_REQUEST, c.ClOrdID, c.Symbol, c.Side)
	m.Body.SetString(tag.OrigClOrdID, c.OrigClOrdID)
	return m
}

func (r Replace) message() *quickfix.Message {
	m := newRequest(enum.MsgType_ORDER_CANCEL_REPLACE_REQUEST, r.ClOrdID, r.Symbol, r.Side)
	m.Body.SetString(tag.OrigClOrdID, r.OrigClOrdID)
	setLimit(m, r.Price, r.Quantity)
	return m
}

func newMessage(kind enum.MsgType) *quickfix.Message {
	m := quickfix.NewMessage()
	m.Header.SetString(tag.MsgType, string(kind))
	return m
}

func newRequest(kind enum.MsgType, clOrdID, symbol string, side enum.Side) *quickfix.Message {
	m := newMessage(kind)
	m.Body.SetString(tag.ClOrdID, clOrdID).SetString(tag.Symbol, symbol).SetString(tag.Side, string(side))
	m.Body.SetField(tag.TransactTime, quickfix.FIXUTCTimestamp{Time: time.Now()})
	return m
}

func setLimit(m *quickfix.Message, price string, quantity int64) {
	m.Body.SetString(tag.OrdType, string(enum.OrdType_LIMIT)).SetString(tag.Price, price)
	m.Body.SetString(tag.OrderQty, strconv.FormatInt(quantity, 10))
}

// Report is an ExecutionReport or an OrderCancelReject. Its fields have FIX's names, and are zero
// where the message had none. Prices are decimal numbers.
type Report struct {
	Read, Arrived time.Time // When it was read from the socket, and when the session had parsed and checked it.
	CancelReject  bool      // It is an OrderCancelReject, and so has no ExecType.
	PossResend    bool

	ClOrdID, OrigClOrdID, OrderID string
	ExecID, SecondaryExecID       string // Both fills of a trade have the same SecondaryExecID.
	ExecType                      enum.ExecType
	OrdStatus                     enum.OrdStatus
	Symbol                        string
	Side                          enum.Side
	Price, LastPx, AvgPx          string
	OrderQty, LastQty             int64
	CumQty, LeavesQty             int64
	LastLiquidityInd              enum.LastLiquidityInd
	Text                          string
}

func readReport(m *quickfix.Message) (*Report, error) {
	var fault error
	text := func(t quickfix.Tag) string {
		if !m.Body.Has(t) {
			return ""
		}
		value, _ := m.Body.GetString(t) // It fails only if the field is absent.
		return value
	}
	quantity := func(t quickfix.Tag) int64 {
		if !m.Body.Has(t) {
			return 0
		}
		n, err := strconv.ParseInt(text(t), 10, 64)
		if err != nil {
			fault = fmt.Errorf("field %d is not a whole quantity", t)
		}
		return n
	}
	r := &Report{
		Read: m.ReceiveTime, Arrived: time.Now(), CancelReject: is(m, enum.MsgType_ORDER_CANCEL_REJECT),
		ClOrdID: text(tag.ClOrdID), OrigClOrdID: text(tag.OrigClOrdID), OrderID: text(tag.OrderID),
		ExecID: text(tag.ExecID), SecondaryExecID: text(tag.SecondaryExecID),
		ExecType: enum.ExecType(text(tag.ExecType)), OrdStatus: enum.OrdStatus(text(tag.OrdStatus)),
		Symbol: text(tag.Symbol), Side: enum.Side(text(tag.Side)),
		Price: text(tag.Price), LastPx: text(tag.LastPx), AvgPx: text(tag.AvgPx),
		OrderQty: quantity(tag.OrderQty), LastQty: quantity(tag.LastQty),
		CumQty: quantity(tag.CumQty), LeavesQty: quantity(tag.LeavesQty),
		LastLiquidityInd: enum.LastLiquidityInd(text(tag.LastLiquidityInd)), Text: text(tag.Text),
	}
	if !r.CancelReject && !is(m, enum.MsgType_EXECUTION_REPORT) {
		return nil, errors.New("the gateway sent something other than a report")
	}
	if m.Header.Has(tag.PossResend) {
		r.PossResend, _ = m.Header.GetBool(tag.PossResend) // Anything but Y is no.
	}
	return r, fault
}
