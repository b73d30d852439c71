//go:build linux

package stored

import (
	"errors"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/internal/appliance/child"
	"github.com/spindle/spindle/internal/testenv"
	"github.com/spindle/spindle/netpath/client"
)

func TestALoneNodeOpens(t *testing.T) {
	eachGeneration(t, func(t *testing.T, g generation) {
		for name, parent := range map[string]string{"on a disk": "/var/tmp", "without direct IO": "/dev/shm"} {
			t.Run(name, func(t *testing.T) {
				data := g.files(t, "lone").writeTo(t, testenv.OpenDir(t, parent))
				g.follow(t, "lone-stopped", spindle, names{"DATA": data})
				n := spindle.start(t, data)
				g.follow(t, "lone-running", spindle, namesOf(n, nil))
				must(t, n.Stop())
				spindle.run(t, "journal", "verify", data)
			})
		}
	})
}

func TestAnArchiveRestoresAndGoesOn(t *testing.T) {
	eachGeneration(t, func(t *testing.T, g generation) {
		paths := names{"ARCHIVE": g.unpack(t, "archive"), "DATA": filepath.Join(t.TempDir(), "restored")}
		g.follow(t, "archive", spindle, paths)
		g.follow(t, "archive-restored", spindle, namesOf(spindle.start(t, paths["DATA"]), nil))
		spindle.run(t, "backup", paths["ARCHIVE"], "--admin", spindle.start(t, g.unpack(t, "lone")).Admin.String())
	})
}

func TestAServiceKeepsItsTimersFeedVersionAndSkip(t *testing.T) {
	eachGeneration(t, func(t *testing.T, g generation) {
		data := g.unpack(t, "almanac")
		g.follow(t, "almanac-stopped", almanac, names{"DATA": data})
		g.follow(t, "almanac-running", almanac, namesOf(almanac.start(t, data), nil))
	})
}

// startCluster starts the members that a generation's cluster was left with, and returns the primary.
func startCluster(t *testing.T, dir, keys string) *child.Node {
	t.Helper()
	b, c, d := member(t, dir, keys, "b"), member(t, dir, keys, "c"), member(t, dir, keys, "d")
	must(t, errors.Join(b.Start(), c.Start(), d.Start()))
	return awaitPrimary(t, keys, b, d)
}

func TestAClusterElectsAndTrades(t *testing.T) {
	eachGeneration(t, func(t *testing.T, g generation) {
		holdMemberAddrs(t)
		dir, keys := g.unpack(t, "cluster"), g.unpack(t, "test-keys")
		g.follow(t, "cluster-stopped", spindle, names{"DATA": dir})
		g.follow(t, "cluster-running", spindle, namesOf(startCluster(t, dir, keys), names{"KEYS": keys}))
	})
}

func TestAnAuthorityGoesOn(t *testing.T) {
	eachGeneration(t, func(t *testing.T, g generation) {
		keys := g.unpack(t, "test-keys")
		n := spindle.start(t, t.TempDir(), "--node-key", filepath.Join(keys, "node-test-only-a.key"))
		g.follow(t, "test-keys", spindle, namesOf(n, names{"KEYS": keys}))
	})
}

// The place's request was applied before the snapshot, so only the session's cache has its reply.
func TestASavedPlaceResumes(t *testing.T) {
	eachGeneration(t, func(t *testing.T, g generation) {
		n := spindle.start(t, g.unpack(t, "lone"))
		o := client.Options{Addrs: []netip.AddrPort{n.Listen}, Service: "exchange", Save: func([]byte) error { return nil }}
		s, err := client.Resume(t.Context(), o, g.read(t, "place"))
		must(t, err)
		defer s.Close()
		if acks := poll(t, s); len(acks) != 1 || acks[0].Open != savedOrder.Quantity {
			t.Errorf("the request in flight was answered by %+v", acks)
		}
		if ack, err := client.Call[exchange.Ack](t.Context(), s, exchange.Reduce{ID: savedOrder.ID, Quantity: 1}); err != nil || ack.Open != savedOrder.Quantity-1 {
			t.Errorf("the next request: %+v, %v", ack, err)
		}
	})
}

var savedOrder = exchange.Place{ID: 77, Price: 50, Quantity: 33, Instrument: instrument("SAVED"), Side: exchange.Buy}

func instrument(name string) (i exchange.Instrument) {
	copy(i[:], name)
	return i
}

// poll returns the replies to all that is in flight.
func poll(t *testing.T, s *client.Session) (acks []exchange.Ack) {
	t.Helper()
	for s.InFlight() > 0 {
		_, err := s.Poll(t.Context(), time.Second, func(r *client.Reply) {
			must(t, r.Err())
			ack, err := client.Decode[exchange.Ack](r.Payload)
			must(t, err)
			acks = append(acks, ack)
		})
		must(t, err)
	}
	return acks
}
