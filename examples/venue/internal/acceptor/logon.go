package acceptor

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/quickfixgo/enum"
	"github.com/quickfixgo/quickfix"
	"github.com/quickfixgo/tag"
)

const (
	maxGreeting  = 256 // Connections that have not logged on.
	logonTimeout = 5 * time.Second
	maxSkew      = 100 * time.Second // Less than quickfixgo bears, which would refuse only after a reset, and without a word.
)

var errCredentials = errors.New("unknown trader or wrong password: give your SenderCompID as Username(553), and Password(554)")

// greet returns the session of a connection that begins with a good Logon, now attached to it, and
// all that was read. Otherwise it tells the peer why not, where it can.
func (a *Acceptor) greet(conn net.Conn) (_ *Session, read []byte, err error) {
	_ = conn.SetDeadline(time.Now().Add(logonTimeout)) // If it is closed, the read fails.
	read = make([]byte, 0, maxFrame)
	var size int
	for size == 0 {
		n, err := conn.Read(read[len(read):cap(read)])
		if err != nil {
			return nil, nil, fmt.Errorf("no Logon: %w", err)
		}
		read = read[:len(read)+n]
		if size, err = frame(read); err != nil {
			return nil, nil, a.refuseStranger(conn, "UNKNOWN", err)
		}
	}
	_ = conn.SetDeadline(time.Time{})
	logon := quickfix.NewMessage()
	if quickfix.ParseMessage(logon, bytes.NewBuffer(read[:size])) != nil || !logon.IsMsgTypeOf(string(enum.MsgType_LOGON)) {
		return nil, nil, a.refuseStranger(conn, "UNKNOWN", errors.New("the first message must be a Logon"))
	}
	name, _ := logon.Header.GetString(tag.SenderCompID)
	s := a.sessions[name]
	if s == nil {
		return nil, nil, fmt.Errorf("%.64q: %w", name, a.refuseStranger(conn, name, errCredentials))
	}
	err = a.check(s, logon)
	if !s.attach(conn) { // FIX has such a connection closed without a word.
		return nil, nil, fmt.Errorf("%s is connected already, or the gateway is stopping", name)
	}
	if err != nil {
		// A trader's engine counts this Logout, so the session must too, or its next would seem too low.
		s.send(logout(err.Error()))
		a.store.Commit()
		refusal := s.history.latestLogout()
		s.detach()
		return nil, nil, fmt.Errorf("%s: %w", name, errors.Join(err, write(conn, refusal)))
	}
	return s, read, nil
}

func (a *Acceptor) check(s *Session, logon *quickfix.Message) error {
	user, _ := logon.Body.GetString(tag.Username)
	password, _ := logon.Body.GetString(tag.Password)
	target, _ := logon.Header.GetString(tag.TargetCompID)
	cancel, absent := logon.Body.GetString(tagCancelOnDisconnect)
	sent, _ := logon.Header.GetTime(tag.SendingTime)
	number, _ := logon.Header.GetInt(tag.MsgSeqNum)
	a.hashing <- struct{}{}
	matches := s.trader.Password.Matches(password)
	<-a.hashing
	switch {
	case !matches || user != s.trader.CompID:
		return errCredentials
	case target != a.settings.CompID:
		return fmt.Errorf("TargetCompID(56) must be %s", a.settings.CompID)
	case slices.ContainsFunc([]quickfix.Tag{tag.SenderSubID, tag.SenderLocationID, tag.TargetSubID, tag.TargetLocationID}, logon.Header.Has):
		return errors.New("leave SubIDs and LocationIDs out of the Logon")
	case number < 1 || !logon.Body.Has(tag.HeartBtInt):
		return errors.New("the Logon needs MsgSeqNum(34) and HeartBtInt(108)")
	case time.Since(sent).Abs() > maxSkew:
		return fmt.Errorf("SendingTime(52) must be UTC, and within %v of the gateway's clock", maxSkew)
	case absent == nil && cancel != "Y" && cancel != "N":
		return fmt.Errorf("field %d, cancel on disconnect, must be Y or N", tagCancelOnDisconnect)
	}
	return nil
}

// refuseStranger writes a Logout that belongs to no session, and returns why.
func (a *Acceptor) refuseStranger(conn net.Conn, name string, why error) error {
	m := logout(why.Error())
	m.Header.SetString(tag.BeginString, quickfix.BeginStringFIX44).SetInt(tag.MsgSeqNum, 1).
		SetString(tag.SenderCompID, a.settings.CompID).SetString(tag.TargetCompID, name).
		SetField(tag.SendingTime, quickfix.FIXUTCTimestamp{Time: time.Now()})
	return errors.Join(why, write(conn, m.Bytes()))
}
