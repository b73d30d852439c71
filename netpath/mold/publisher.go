package mold

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/spindle/spindle/netpath"
)

// Limits of a Publisher.
const (
	MaxSubscribers = 64
	// MaxAnswers is how many requests it answers in a second, from everyone together.
	MaxAnswers = 50_000

	answerBurst = 1000
	heartbeatNs = int64(time.Second)
)

// Publisher sends a History's new messages to subscribers, and answers requests. It has no
// socket or clock of its own, allocates nothing, and is for one goroutine.
type Publisher struct {
	history     *History
	session     Session
	networks    []netip.Prefix
	send        func(to *netpath.Peer, packet []byte)
	subscribers []subscriber
	unsent      uint64
	lastSentNs  int64
	paidUntilNs int64 // The rate limit: each answer moves it on.
	buffer      [netpath.MaxDatagram]byte
}

type subscriber struct {
	peer    netpath.Peer
	untilNs int64
}

// NewPublisher publishes what is added to history from now on. It answers loopback and the
// given networks.
func NewPublisher(history *History, session Session, networks []netip.Prefix, send func(*netpath.Peer, []byte)) *Publisher {
	return &Publisher{
		history: history, session: session, networks: networks, send: send,
		subscribers: make([]subscriber, 0, MaxSubscribers), unsent: history.Next(), paidUntilNs: math.MinInt64,
	}
}

// Publish sends what is new, or a heartbeat after a second of silence.
func (p *Publisher) Publish(nowNs int64) {
	if p.unsent == p.history.Next() && nowNs-p.lastSentNs < heartbeatNs {
		return
	}
	p.lastSentNs = nowNs
	p.subscribers = slices.DeleteFunc(p.subscribers, func(s subscriber) bool { return s.untilNs < nowNs })
	p.unsent = max(p.unsent, p.history.Oldest())
	for more := len(p.subscribers) > 0; more; more = p.unsent < p.history.Next() {
		packet, count := p.history.packet(p.buffer[:], p.session, p.unsent, endOfSession-1)
		p.unsent += uint64(count)
		for i := range p.subscribers {
			p.send(&p.subscribers[i].peer, packet)
		}
	}
	p.unsent = p.history.Next()
}

// Answer serves a request, and reports whether it did. A subscription, and a request for
// another session or for a message that is not kept, are answered by a heartbeat.
func (p *Publisher) Answer(from *netpath.Peer, request []byte, nowNs int64) bool {
	h, ok := ParseRequest(request)
	if !ok || !p.trusts(from) || !p.withinRate(nowNs) {
		return false
	}
	ours := h.Session == p.session || h.Session == AnySession
	if ours && h.Count == 0 {
		p.subscribe(from, nowNs)
	}
	answer := Header{Session: p.session, Sequence: p.unsent}
	switch {
	case !ours || h.Count == 0 || h.Sequence >= p.history.Next():
	case h.Sequence < p.history.Oldest():
		answer.Sequence = NotRetained
	default:
		packet, _ := p.history.packet(p.buffer[:], p.session, h.Sequence, int(h.Count))
		p.send(from, packet)
		return true
	}
	p.send(from, answer.Append(p.buffer[:0]))
	return true
}

func (p *Publisher) trusts(peer *netpath.Peer) bool {
	addr := peer.AddrPort().Addr()
	return addr.IsLoopback() || slices.ContainsFunc(p.networks, func(n netip.Prefix) bool { return n.Contains(addr) })
}

func (p *Publisher) withinRate(nowNs int64) bool {
	const costNs = int64(time.Second / MaxAnswers)
	paid := max(p.paidUntilNs, nowNs-answerBurst*costNs) + costNs
	if paid > nowNs {
		return false
	}
	p.paidUntilNs = paid
	return true
}

// subscribe renews or starts a lease. One subscriber too many still learns of new messages from
// the heartbeats that answer it, and can request them.
func (p *Publisher) subscribe(peer *netpath.Peer, nowNs int64) {
	renewed := subscriber{*peer, nowNs + int64(Lease)}
	if i := slices.IndexFunc(p.subscribers, func(s subscriber) bool { return s.peer == *peer }); i >= 0 {
		p.subscribers[i] = renewed
	} else if len(p.subscribers) < MaxSubscribers {
		p.subscribers = append(p.subscribers, renewed)
	}
}
