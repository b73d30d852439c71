package acceptor

import (
	"bytes"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/quickfixgo/enum"
	"github.com/quickfixgo/quickfix"
	"github.com/quickfixgo/tag"

	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/store"
)

const receiptEvery = time.Second

// Session is one trader's. It goes on while they are away: what is sent then waits in the store.
type Session struct {
	// Handler is set once, before the acceptor starts.
	Handler Handler

	id      quickfix.SessionID
	trader  config.Trader
	history *history
	sending sync.Mutex // Held from staging a report until quickfixgo has stored it.

	cancelOnDisconnect bool // It belongs to quickfixgo's goroutine.

	mu        sync.Mutex
	conn      net.Conn      // The trader's, or nil.
	present   chan struct{} // Nil unless the handler takes the trader for logged on. Closed when that ends.
	dismissed bool
	asking    sync.WaitGroup
}

func loadSession(compID string, t config.Trader, s *store.Store) (*Session, error) {
	h, err := loadHistory(t, s)
	id := quickfix.SessionID{BeginString: quickfix.BeginStringFIX44, SenderCompID: compID, TargetCompID: t.CompID}
	return &Session{id: id, trader: t, history: h}, err
}

// Report stores an ExecutionReport or an OrderCancelReject together with b, and sends it. It
// gives an ExecutionReport its ExecID.
func (s *Session) Report(b *store.Batch, report *quickfix.Message) {
	s.report(staged{changes: b}, report)
}

// Take is Report for a handler's Receive: the message that it got is stored as taken too. The
// report may be nil.
func (s *Session) Take(b *store.Batch, report *quickfix.Message) {
	if report == nil {
		s.history.take(b)
		return
	}
	s.report(staged{changes: b, takes: true}, report)
}

func (s *Session) report(with staged, report *quickfix.Message) {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.sendCarried()
	if report.IsMsgTypeOf(string(enum.MsgType_EXECUTION_REPORT)) {
		report.Body.SetString(tag.ExecID, s.history.nextExecID())
	}
	s.history.stage(with)
	s.send(report)
}

// sendCarried sends the reports that a reset of the numbers took out of a ResendRequest's reach.
func (s *Session) sendCarried() {
	for key, sent := range s.history.carried() {
		old, again := quickfix.NewMessage(), quickfix.NewMessage()
		if err := quickfix.ParseMessage(old, bytes.NewBuffer(sent)); err != nil {
			panic(fmt.Sprintf("the stored report %q: %v", sent, err))
		}
		kind, _ := old.MsgType() // It has been parsed.
		again.Header.SetString(tag.MsgType, kind).SetBool(tag.PossResend, true)
		old.Body.CopyInto(&again.Body.FieldMap)
		b := s.history.store.Batch()
		b.Delete(key)
		s.history.stage(staged{changes: b, carried: true})
		s.send(again)
	}
}

func (s *Session) send(m *quickfix.Message) {
	if err := quickfix.SendToTarget(m, s.id); err != nil { // Neither the store nor ToApp returns one.
		panic(fmt.Sprintf("sending to %v: %v", s.id, err))
	}
}

func (s *Session) loggedOn() {
	s.mu.Lock()
	if s.present == nil {
		s.present = make(chan struct{})
		present := s.present
		s.asking.Go(func() { s.askForReceipts(present) })
	}
	s.mu.Unlock()
	s.sending.Lock()
	defer s.sending.Unlock()
	s.sendCarried()
}

// askForReceipts sends a TestRequest after new reports. Its answer proves that the trader has all before it.
func (s *Session) askForReceipts(present <-chan struct{}) {
	ticker := time.NewTicker(receiptEvery)
	defer ticker.Stop()
	for {
		select {
		case <-present:
			return
		case <-ticker.C:
		}
		if id := s.history.receiptWanted(); id != "" {
			m := quickfix.NewMessage()
			m.Header.SetString(tag.MsgType, string(enum.MsgType_TEST_REQUEST))
			m.Body.SetString(tag.TestReqID, id)
			s.send(m)
		}
	}
}

// Drop ends the trader's connection, if there is one, without a word.
func (s *Session) Drop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != nil {
		_ = s.conn.Close() // It may be closed already.
	}
}

func (s *Session) loggedOff() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.present != nil {
		close(s.present)
		s.present = nil
	}
}

// attach fails if the trader has a connection.
func (s *Session) attach(conn net.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn != nil || s.dismissed {
		return false
	}
	s.conn = conn
	return true
}

// detach waits until quickfixgo has let go too, and would take another connection.
func (s *Session) detach() {
	s.mu.Lock()
	present := s.present
	s.mu.Unlock()
	if present != nil {
		<-present
	}
	s.asking.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conn = nil
}

// dismiss makes the front's read fail, so that it logs the trader out.
func (s *Session) dismiss() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dismissed = true; s.conn != nil {
		_ = s.conn.SetReadDeadline(time.Now()) // If it is closed, the read has failed already.
	}
}

func logout(text string) *quickfix.Message {
	m := quickfix.NewMessage()
	m.Header.SetString(tag.MsgType, string(enum.MsgType_LOGOUT))
	m.Body.SetString(tag.Text, text)
	return m
}
