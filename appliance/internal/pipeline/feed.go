package pipeline

import (
	"net/netip"

	"github.com/spindle/spindle/internal/cpu"
	"github.com/spindle/spindle/netpath"
	"github.com/spindle/spindle/netpath/mold"
)

// FeedOptions say whom the feed serves.
type FeedOptions struct {
	// Networks may use the feed, besides loopback.
	Networks []netip.Prefix
}

// FeedCounts is what the feed has done since the node started.
type FeedCounts struct {
	// FeedRefused counts requests from other networks, or beyond the rate.
	FeedRefused uint64 `json:"feed_refused"`
}

// feed is the send stage's part that keeps events and publishes them.
type feed struct {
	history   *feedHistory
	publisher *mold.Publisher
	refused   cpu.Counter
}

func newFeed(p Parts, send func(*netpath.Peer, []byte)) *feed {
	history, session := &p.State.feed, mold.SessionOf(p.State.machine.Epoch().Lineage)
	return &feed{history: history, publisher: mold.NewPublisher(history.History, session, p.Feed.Networks, send)}
}

func (f *feed) add(eventType uint16, payload []byte) { f.history.Event(eventType, payload) }

func (f *feed) poll(nowNs int64) (work int) {
	f.publisher.Publish(nowNs)
	return 0
}

func (f *feed) answer(from *netpath.Peer, request []byte, nowNs int64) {
	if !f.publisher.Answer(from, request, nowNs) {
		f.refused.Add(1)
	}
}

func (f *feed) counts() FeedCounts { return FeedCounts{f.refused.Load()} }
