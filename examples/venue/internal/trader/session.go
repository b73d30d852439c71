package trader

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/quickfixgo/enum"
	"github.com/quickfixgo/quickfix"
	"github.com/quickfixgo/tag"
)

var errClosed = errors.New("the trader is closed")

// session is the quickfix.Application.
type session struct {
	options  Options
	reports  chan *Report
	begun    chan struct{} // Closed at the first logon.
	logons   atomic.Int64
	loggedOn atomic.Bool
	over     context.Context // Its cause is the first fault.
	end      context.CancelCauseFunc
}

func newSession(o Options) *session {
	s := &session{options: o, reports: make(chan *Report, Backlog), begun: make(chan struct{})}
	s.over, s.end = context.WithCancelCause(context.Background())
	return s
}

func (s *session) OnCreate(quickfix.SessionID) {}

func (s *session) OnLogon(id quickfix.SessionID) {
	s.loggedOn.Store(true)
	if s.logons.Add(1) == 1 {
		close(s.begun)
		return
	}
	// quickfix numbers a request that comes between the Logon and its answer, but does not send it.
	// A heartbeat shows the gateway that gap at once.
	if err := quickfix.SendToTarget(newMessage(enum.MsgType_HEARTBEAT), id); err != nil {
		s.end(err)
	}
}

func (s *session) OnLogout(quickfix.SessionID) { s.loggedOn.Store(false) }

func (s *session) ToAdmin(m *quickfix.Message, _ quickfix.SessionID) {
	switch {
	case is(m, enum.MsgType_LOGON):
		m.Body.SetString(tag.Username, s.options.CompID).SetString(tag.Password, s.options.Password)
		if s.logons.Load() == 0 {
			m.Body.SetBool(tag.ResetSeqNumFlag, true)
		}
	case is(m, enum.MsgType_REJECT):
		s.end(fmt.Errorf("the trader rejected a message of the gateway's: %s", legible(m)))
	}
}

func (s *session) ToApp(*quickfix.Message, quickfix.SessionID) error { return nil }

func (s *session) FromAdmin(m *quickfix.Message, _ quickfix.SessionID) quickfix.MessageRejectError {
	if is(m, enum.MsgType_REJECT) {
		s.end(fmt.Errorf("the gateway rejected a message: %s", legible(m)))
	}
	return nil
}

func (s *session) FromApp(m *quickfix.Message, _ quickfix.SessionID) quickfix.MessageRejectError {
	report, err := readReport(m)
	if err != nil {
		s.end(fmt.Errorf("%w: %s", err, legible(m)))
		return nil
	}
	select {
	case s.reports <- report:
	case <-s.over.Done():
	}
	return nil
}

// watch is shown all that arrives. FromAdmin is not shown the Logout that refuses a logon.
func (s *session) watch(raw []byte) {
	if s.loggedOn.Load() {
		return
	}
	m := quickfix.NewMessage()
	if quickfix.ParseMessage(m, bytes.NewBuffer(raw)) == nil && is(m, enum.MsgType_LOGOUT) {
		why, _ := m.Body.GetString(tag.Text) // It is optional.
		s.end(fmt.Errorf("the gateway refused the logon: %q", why))
	}
}

func is(m *quickfix.Message, kind enum.MsgType) bool { return m.IsMsgTypeOf(string(kind)) }

func legible(m *quickfix.Message) string {
	return fmt.Sprintf("%q", strings.ReplaceAll(m.String(), "\x01", "|"))
}
