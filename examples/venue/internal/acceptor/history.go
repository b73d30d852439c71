package acceptor

import (
	"bytes"
	"fmt"
	"iter"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/store"
)

// history is a session's quickfix.MessageStore: its numbers, and all that it has sent since they
// were reset.
type history struct {
	store  *store.Store
	client uint32
	unsent atomic.Int64 // Bytes that were stored during this connection, less those written to it.

	mu sync.Mutex
	sequences
	staged     staged
	taken      bool // target already counts the message that is being received.
	carrying   bool // There may be carried reports.
	lastLogout []byte
	lastReport int // Its number.
	resets     int // In this run. A receipt from before one does not count.
}

type sequences struct {
	compID         string
	sender, target int    // The next of each.
	confirmed      int    // The trader has had the messages before this one.
	execIDs        uint64 // How many were ever given out.
	carries        uint64 // How many reports were ever carried.
}

func (s *sequences) Fields(c *store.Coder) {
	c.Text(&s.compID)
	store.Number(c, &s.sender)
	store.Number(c, &s.target)
	store.Number(c, &s.confirmed)
	store.Number(c, &s.execIDs)
	store.Number(c, &s.carries)
}

// staged is what is stored together with the next report.
type staged struct {
	changes        *store.Batch
	takes, carried bool
}

func loadHistory(t config.Trader, s *store.Store) (*history, error) {
	h := &history{store: s, client: t.Client, carrying: true, sequences: sequences{compID: t.CompID, sender: 1, target: 1, confirmed: 1}}
	if s.Load(h.key(store.Sequences), &h.sequences); h.compID != t.CompID {
		return nil, fmt.Errorf("client %d and its orders belong to the trader %s: give %s a client that was never used", t.Client, h.compID, t.CompID)
	}
	h.lastReport = h.sender - 1 // It may be one.
	return h, nil
}

func (h *history) key(kind byte) store.Key { return store.Key{kind}.Number(uint64(h.client)) }

func (h *history) messageKey(number int) store.Key {
	return h.key(store.Message).Number(uint64(max(number, 0)))
}

// change applies b, with the numbers as alter leaves them.
func (h *history) change(b *store.Batch, alter func()) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	alter()
	h.apply(b)
	return nil
}

func (h *history) apply(b *store.Batch) {
	b.Put(h.key(store.Sequences), &h.sequences)
	b.Apply()
}

func (h *history) nextExecID() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.execIDs++
	return strconv.FormatUint(uint64(h.client), 10) + "-" + strconv.FormatUint(h.execIDs, 10)
}

func (h *history) stage(s staged) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.staged = s
}

func (h *history) take(b *store.Batch) {
	_ = h.change(b, func() { h.target, h.taken = h.target+1, true })
}

const receiptFormat = "had-%d-%d"

// receiptWanted returns a TestReqID, or nothing if the trader has confirmed every report.
func (h *history) receiptWanted() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lastReport < h.confirmed {
		return ""
	}
	return fmt.Sprintf(receiptFormat, h.resets, h.sender)
}

func (h *history) confirm(receipt string) {
	var resets, number int
	if _, err := fmt.Sscanf(receipt, receiptFormat, &resets, &number); err != nil {
		return
	}
	_ = h.change(h.store.Batch(), func() {
		if resets == h.resets && number <= h.sender {
			h.confirmed = max(h.confirmed, number)
		}
	})
}

func (h *history) latestLogout() []byte {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.lastLogout
}

func (h *history) carried() iter.Seq2[store.Key, []byte] {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.carrying {
		return func(func(store.Key, []byte) bool) {}
	}
	h.carrying = false
	return h.store.Under(h.key(store.Carried))
}

func isReport(message []byte) bool { kind := kindOf(message); return kind == "8" || kind == "9" }

func (h *history) SaveMessageAndIncrNextSenderMsgSeqNum(number int, message []byte) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	var with staged
	if isReport(message) { // Anything else is quickfixgo's own, and may have come in between.
		with, h.staged, h.lastReport = h.staged, staged{}, number
	} else {
		with.changes = h.store.Batch()
	}
	if with.takes {
		h.target, h.taken = h.target+1, true
	}
	if kindOf(message) == "5" {
		h.lastLogout = message
	}
	if h.sender = number + 1; !with.carried { // However many of those there are, the trader must be able to get them.
		h.unsent.Add(int64(len(message)))
	}
	with.changes.Set(h.messageKey(number), message)
	h.apply(with.changes)
	return nil
}

// Reset starts the numbers again. The reports that the trader may not have had are carried over.
func (h *history) Reset() error {
	b := h.store.Batch()
	return h.change(b, func() {
		for _, message := range h.store.Range(h.messageKey(h.confirmed), h.messageKey(h.sender)) {
			if isReport(message) {
				h.carries, h.carrying = h.carries+1, true
				b.Set(h.key(store.Carried).Number(h.carries), message)
			}
		}
		b.DeleteRange(h.messageKey(0), h.key(store.Message).End())
		h.sender, h.target, h.confirmed, h.lastReport, h.resets = 1, 1, 1, 0, h.resets+1
	})
}

func (h *history) IncrNextTargetMsgSeqNum() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.taken {
		h.target++
		h.apply(h.store.Batch())
	}
	h.taken = false
	return nil
}

func (h *history) IterateMessages(first, last int, visit func([]byte) error) error {
	for _, message := range h.store.Range(h.messageKey(first), h.messageKey(last+1)) {
		if err := visit(bytes.Clone(message)); err != nil {
			return err
		}
	}
	return nil
}

func (h *history) GetMessages(first, last int) (messages [][]byte, err error) {
	err = h.IterateMessages(first, last, func(m []byte) error { messages = append(messages, m); return nil })
	return messages, err
}

func (h *history) SaveMessage(number int, message []byte) error {
	b := h.store.Batch()
	b.Set(h.messageKey(number), message)
	b.Apply()
	return nil
}

func (h *history) NextSenderMsgSeqNum() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.sender
}

func (h *history) NextTargetMsgSeqNum() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.target
}

func (h *history) IncrNextSenderMsgSeqNum() error {
	return h.change(h.store.Batch(), func() { h.sender++ })
}

func (h *history) SetNextSenderMsgSeqNum(next int) error {
	return h.change(h.store.Batch(), func() { h.sender = next })
}

func (h *history) SetNextTargetMsgSeqNum(next int) error {
	return h.change(h.store.Batch(), func() { h.target = next })
}

// A session has no schedule, so its age does not matter, and the store is never stale.
func (*history) CreationTime() time.Time   { return time.Time{} }
func (*history) SetCreationTime(time.Time) {}
func (*history) Refresh() error            { return nil }
func (*history) Close() error              { return nil }
