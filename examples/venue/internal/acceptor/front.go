package acceptor

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

const (
	bufferSize   = 64 << 10
	writeTimeout = 5 * time.Second
	maxUnsent    = 64 << 20    // Bytes that may wait for a trader who reads slowly.
	farewellTime = time.Second // For a last Logout to get out.
)

func (a *Acceptor) accept() {
	for {
		conn, err := a.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			a.log.Error("cannot take a connection: raise the limit of open files", "error", err)
			time.Sleep(time.Second)
			continue
		}
		select {
		case a.greeting <- struct{}{}:
			a.serving.Go(func() { a.serve(conn) })
		default:
			_ = conn.Close() // Nothing was written.
		}
	}
}

func (a *Acceptor) serve(conn net.Conn) {
	defer conn.Close()
	s, read, err := a.greet(conn)
	<-a.greeting
	if err != nil {
		a.log.Warn("refused a connection", "from", conn.RemoteAddr(), "reason", err)
		return
	}
	defer s.detach()
	if err := a.relay(s, conn, read); err != nil {
		a.log.Warn("dropped a trader", "trader", s.trader.CompID, "reason", err)
	}
}

// relay joins a trader to quickfixgo until either leaves.
func (a *Acceptor) relay(s *Session, trader net.Conn, read []byte) error {
	inner, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(a.innerAt))
	if err != nil {
		return err
	}
	a.fronts.Store(inner.LocalAddr().String(), s)
	defer a.fronts.Delete(inner.LocalAddr().String())
	s.history.unsent.Store(0)

	inbound := make(chan error, 1)
	go func() {
		err := relayIn(trader, inner, read)
		if err != nil {
			s.send(logout(err.Error()))
			_ = inner.SetReadDeadline(time.Now().Add(farewellTime))
		} else {
			_ = inner.CloseWrite() // quickfixgo reads to the end, and closes.
		}
		inbound <- err
	}()
	err = a.relayOut(s.history, inner, trader)
	_, _ = inner.Close(), trader.Close() // That ends relayIn.
	return errors.Join(err, <-inbound)
}

// relayIn passes on whole, sound messages. It returns what to tell the trader, or nil if either end has gone.
func relayIn(trader, inner net.Conn, read []byte) error {
	buffer := append(make([]byte, 0, bufferSize), read...)
	for {
		sound, garbled := soundPart(buffer)
		if _, err := inner.Write(buffer[:sound]); err != nil || garbled != nil {
			return garbled
		}
		buffer = buffer[:copy(buffer, buffer[sound:])]
		n, err := trader.Read(buffer[len(buffer):cap(buffer)])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return errors.New("the gateway is stopping")
		} else if n == 0 {
			return nil
		}
		buffer = buffer[:len(buffer)+n]
	}
}

func soundPart(data []byte) (sound int, _ error) {
	for {
		size, err := frame(data[sound:])
		if size == 0 || err != nil {
			return sound, err
		}
		sound += size
	}
}

// relayOut passes on whatever quickfixgo has written, once that is durable.
func (a *Acceptor) relayOut(h *history, inner, trader net.Conn) error {
	buffer := make([]byte, bufferSize)
	for {
		n, _ := inner.Read(buffer)
		if n == 0 { // However it ended, the trader has been told.
			return nil
		}
		a.store.Commit()
		if err := write(trader, buffer[:n]); err != nil {
			return err
		}
		if unsent := h.unsent.Add(int64(-n)); unsent > maxUnsent {
			return fmt.Errorf("it reads so slowly that %d MiB are waiting", unsent>>20)
		} else if unsent < 0 { // These were resent.
			h.unsent.Add(-unsent)
		}
	}
}

func write(conn net.Conn, data []byte) error {
	_ = conn.SetWriteDeadline(time.Now().Add(writeTimeout)) // If it is closed, the write fails.
	_, err := conn.Write(data)
	return err
}
