package acceptor

import (
	"errors"
	"net"

	"github.com/quickfixgo/enum"
	"github.com/quickfixgo/quickfix"
	"github.com/quickfixgo/tag"
)

// tagCancelOnDisconnect is in a Logon. FIX 4.4 has no field for it.
const tagCancelOnDisconnect quickfix.Tag = 8013

// callbacks is what quickfixgo calls.
type callbacks struct{ *Acceptor }

func (c callbacks) Create(id quickfix.SessionID) (quickfix.MessageStore, error) {
	return c.sessions[id.TargetCompID].history, nil
}

func (c callbacks) Validate(conn net.Conn, _ quickfix.SessionID) error {
	if _, known := c.fronts.Load(conn.RemoteAddr().String()); !known {
		return errors.New("it did not come through the front")
	}
	return nil
}

func (callbacks) OnCreate(quickfix.SessionID)                       {}
func (callbacks) ToAdmin(*quickfix.Message, quickfix.SessionID)     {}
func (callbacks) ToApp(*quickfix.Message, quickfix.SessionID) error { return nil }

func (c callbacks) FromAdmin(m *quickfix.Message, id quickfix.SessionID) quickfix.MessageRejectError {
	s := c.sessions[id.TargetCompID]
	switch kind, _ := m.MsgType(); enum.MsgType(kind) {
	case enum.MsgType_LOGON:
		asked, _ := m.Body.GetString(tagCancelOnDisconnect) // The front has checked it.
		s.cancelOnDisconnect = asked == "Y"
	case enum.MsgType_HEARTBEAT:
		id, _ := m.Body.GetString(tag.TestReqID)
		s.history.confirm(id)
	case enum.MsgType_REJECT:
		number, _ := m.Body.GetString(tag.RefSeqNum)
		text, _ := m.Body.GetString(tag.Text)
		c.log.Warn("a trader has rejected a message", "trader", id.TargetCompID, "number", number, "text", text)
	default:
	}
	return nil
}

func (c callbacks) OnLogon(id quickfix.SessionID) {
	s := c.sessions[id.TargetCompID]
	c.log.Info("logged on", "trader", id.TargetCompID)
	s.loggedOn()
	s.Handler.LoggedOn(s.cancelOnDisconnect)
}

func (c callbacks) OnLogout(id quickfix.SessionID) {
	s := c.sessions[id.TargetCompID]
	c.log.Info("logged off", "trader", id.TargetCompID)
	s.Handler.LoggedOff()
	s.loggedOff()
}

func (c callbacks) FromApp(m *quickfix.Message, id quickfix.SessionID) quickfix.MessageRejectError {
	return c.sessions[id.TargetCompID].Handler.Receive(m)
}
