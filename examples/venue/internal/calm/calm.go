// Package calm keeps a quickfixgo session from spinning.
//
// A session offers each message to its writer without waiting, and if that is still in the last
// write, tries again at once. Where CPUs are few, the spinning keeps the writer from running, and
// every message of a burst takes a slice of the scheduler's time. There is no setting for this. But
// each try asks the store for its creation time, and each message that moves is shown to the log.
package calm

import (
	"runtime"
	"syscall"
	"time"

	"github.com/quickfixgo/quickfix"
)

// New returns the stores and the logs for one initiator or acceptor.
// The logs keep nothing, but show incoming each message that arrives, unless that is nil.
func New(stores quickfix.MessageStoreFactory, incoming func([]byte)) (quickfix.MessageStoreFactory, quickfix.LogFactory) {
	f := &factory{stores, incoming, map[quickfix.SessionID]*int{}}
	return f, logs{f}
}

type factory struct {
	stores   quickfix.MessageStoreFactory
	incoming func([]byte)
	idle     map[quickfix.SessionID]*int // A session's turns since a message moved. Only its goroutine counts them.
}

func (f *factory) idleOf(id quickfix.SessionID) *int {
	if f.idle[id] == nil {
		f.idle[id] = new(int)
	}
	return f.idle[id]
}

func (f *factory) Create(id quickfix.SessionID) (quickfix.MessageStore, error) {
	inner, err := f.stores.Create(id)
	return store{inner, f.idleOf(id)}, err
}

type store struct {
	quickfix.MessageStore
	idle *int
}

// CreationTime first gives way to a writer that waits for Go's scheduler, and then to one that waits for the kernel's.
func (s store) CreationTime() time.Time {
	const yields, nap = 8, 20 * time.Microsecond
	if *s.idle++; *s.idle > yields {
		span := syscall.NsecToTimespec(int64(nap)) // Go's own sleep may take a millisecond.
		_ = syscall.Nanosleep(&span, nil)          // A shorter one will do.
	}
	if *s.idle > 1 {
		runtime.Gosched()
	}
	return s.MessageStore.CreationTime()
}

type logs struct{ *factory }

func (logs) Create() (quickfix.Log, error) { return quickfix.NewNullLogFactory().Create() }

func (l logs) CreateSessionLog(id quickfix.SessionID) (quickfix.Log, error) {
	null, err := l.Create()
	return log{null, l.incoming, l.idleOf(id)}, err
}

type log struct {
	quickfix.Log
	incoming func([]byte)
	idle     *int
}

func (l log) OnOutgoing([]byte) { *l.idle = 0 }

func (l log) OnIncoming(message []byte) {
	if *l.idle = 0; l.incoming != nil {
		l.incoming(message)
	}
}
