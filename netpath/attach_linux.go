package netpath

import (
	"errors"
	"fmt"
	"net"

	"golang.org/x/sys/unix"

	"github.com/spindle/spindle/netpath/internal/steer"
	"github.com/spindle/spindle/netpath/internal/xsk"
)

// attachment is the program on one interface, with a socket on each of its receive queues.
type attachment struct {
	nic     *net.Interface
	program *steer.Program
	sockets []*xsk.Socket // The first also sends.
	// What the driver answered to the better modes; nil where it agreed.
	notNative, notZeroCopy error
}

// steeringRule leaves out a feed on another address, so that one on loopback stays off the wire.
func steeringRule(kernel *udpPath) steer.Rule {
	requests, feed := kernel.Addr(Requests), kernel.Addr(Feed)
	rule := steer.Rule{IP: requests.Addr().As4(), Ports: []uint16{requests.Port()}, MaxPayload: MaxDatagram}
	if feed.Addr() == requests.Addr() || feed.Addr().IsUnspecified() {
		rule.Ports = append(rule.Ports, feed.Port())
	}
	return rule
}

func attach(nic *net.Interface, rule steer.Rule) (*attachment, error) {
	program, err := steer.Load(rule)
	if err != nil {
		return nil, err
	}
	a := &attachment{nic: nic, program: program}
	if err = a.attachProgram(); err == nil {
		err = a.serveQueues()
	}
	if err != nil {
		_ = a.close()
		return nil, err
	}
	return a, nil
}

func (a *attachment) attachProgram() error {
	if a.notNative = a.program.AttachNative(a.nic.Index); a.notNative == nil {
		return nil
	}
	if err := a.program.AttachGeneric(a.nic.Index); err != nil {
		return fmt.Errorf("attach the XDP program: %w", err)
	}
	return nil
}

func (a *attachment) serveQueues() error {
	count, err := receiveQueues(a.nic)
	if err != nil {
		return err
	}
	for queue := range count {
		if err := a.serve(queue); err != nil {
			return fmt.Errorf("queue %d of %d: %w", queue, count, err)
		}
	}
	return nil
}

func (a *attachment) serve(queue int) error {
	socket, err := xsk.New(queue == 0)
	if err != nil {
		return err
	}
	a.sockets = append(a.sockets, socket)
	if err := a.bind(socket, queue); err != nil {
		return fmt.Errorf("bind: %w", err)
	}
	return a.program.Serve(queue, socket.FD)
}

func (a *attachment) bind(socket *xsk.Socket, queue int) error {
	if a.notNative == nil && a.notZeroCopy == nil {
		a.notZeroCopy = socket.Bind(a.nic.Index, queue, true)
		if a.notZeroCopy == nil || errors.Is(a.notZeroCopy, unix.EBUSY) { // A taken queue says nothing of the driver.
			return a.notZeroCopy
		}
	}
	return socket.Bind(a.nic.Index, queue, false)
}

func (a *attachment) close() error {
	err := a.program.Close()
	for _, socket := range a.sockets {
		err = errors.Join(err, socket.Close())
	}
	return err
}
