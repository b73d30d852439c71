package gateway

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"

	"github.com/quickfixgo/enum"
	"github.com/quickfixgo/quickfix"
	"github.com/quickfixgo/tag"

	"github.com/spindle/spindle/appliance/exchange"
)

const maxFieldLength = 64

// The values of SessionRejectReason that quickfixgo has no function for.
const (
	valueIncorrect = 5
	tagRepeated    = 13
)

// ticket has the fields of a NewOrderSingle, an OrderCancelRequest or an OrderCancelReplaceRequest.
// They are there and of a sound form, but their values are not checked.
type ticket struct {
	kind            kind
	name, former    string
	symbol          string
	side            exchange.Side // 0 for a side other than buy and sell.
	quantity, price string
	orderType       enum.OrdType
	timeInForce     enum.TimeInForce
	unsupported     string // A field that would change what the order means.
	// resent is PossResend. PossDupFlag says nothing: a message that comes in sequence was never taken.
	resent bool
}

// instructions are what the venue cannot follow, and so must not ignore.
var instructions = [...]struct {
	tag  quickfix.Tag
	name string
}{
	{tag.ExecInst, "ExecInst(18)"}, {tag.StopPx, "StopPx(99)"}, {tag.MinQty, "MinQty(110)"}, {tag.MaxFloor, "MaxFloor(111)"},
	{tag.ExpireTime, "ExpireTime(126)"}, {tag.CashOrderQty, "CashOrderQty(152)"}, {tag.EffectiveTime, "EffectiveTime(168)"},
	{tag.MaxShow, "MaxShow(210)"}, {tag.PegOffsetValue, "PegOffsetValue(211)"}, {tag.DiscretionInst, "DiscretionInst(388)"},
	{tag.ExpireDate, "ExpireDate(432)"},
}

func readTicket(m *quickfix.Message) (t ticket, _ quickfix.MessageRejectError) {
	switch messageType, _ := m.MsgType(); enum.MsgType(messageType) {
	case enum.MsgType_ORDER_SINGLE:
		t.kind = place
	case enum.MsgType_ORDER_CANCEL_REPLACE_REQUEST:
		t.kind = replace
	case enum.MsgType_ORDER_CANCEL_REQUEST:
		t.kind = cancel
	default:
		return t, quickfix.UnsupportedMessageType()
	}
	f := fields{Message: m}
	if t.name = f.required(tag.ClOrdID); t.kind != place {
		t.former = f.required(tag.OrigClOrdID)
	}
	t.symbol, t.side = f.required(tag.Symbol), f.side()
	if t.kind != cancel {
		t.quantity, t.orderType = f.required(tag.OrderQty), enum.OrdType(f.required(tag.OrdType))
		t.price, t.timeInForce = f.optional(tag.Price), enum.TimeInForce(f.optional(tag.TimeInForce))
		for _, i := range instructions {
			if m.Body.Has(i.tag) {
				t.unsupported = i.name
			}
		}
	}
	resend, _ := m.Header.GetString(tag.PossResend)
	t.resent = resend == "Y"
	return t, f.err
}

// fields keeps the first error.
type fields struct {
	*quickfix.Message
	err quickfix.MessageRejectError
}

func (f *fields) fail(err quickfix.MessageRejectError) { f.err = cmp.Or(f.err, err) }

func (f *fields) required(t quickfix.Tag) string {
	if !f.Body.Has(t) {
		f.fail(quickfix.RequiredTagMissing(t))
	}
	return f.optional(t)
}

func (f *fields) optional(t quickfix.Tag) string {
	if !f.Body.Has(t) {
		return ""
	}
	value, _ := f.Body.GetBytes(t)
	var room [12]byte
	switch start := append(strconv.AppendInt(append(room[:0], 1), int64(t), 10), '='); {
	case len(value) == 0:
		f.fail(quickfix.TagSpecifiedWithoutAValue(t))
	case len(value) > maxFieldLength:
		f.fail(quickfix.NewMessageRejectError(fmt.Sprintf("the value may have up to %d bytes", maxFieldLength), valueIncorrect, new(t)))
	case bytes.Count(f.Bytes(), start) > 1: // quickfixgo would take the last.
		f.fail(quickfix.NewMessageRejectError("Tag appears more than once", tagRepeated, new(t)))
	}
	return string(value)
}

func (f *fields) side() exchange.Side {
	switch side := f.required(tag.Side); {
	case side == string(enum.Side_BUY):
		return exchange.Buy
	case side == string(enum.Side_SELL):
		return exchange.Sell
	case len(side) != 1 || !bytes.ContainsAny([]byte(side), "3456789ABCDEFG"): // A report could not repeat it.
		f.fail(quickfix.ValueIsIncorrect(tag.Side))
	}
	return 0
}
