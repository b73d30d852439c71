package client_test

import (
	"cmp"
	"encoding/binary"
	"io"
	"log/slog"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/appliance/node"
	"github.com/spindle/spindle/internal/keys"
	"github.com/spindle/spindle/internal/testenv"
	"github.com/spindle/spindle/netpath/client"
)

// tallyService adds up amounts. Its reply says which request it is to.
type tallyService struct{ totals }

type deposit struct {
	Amount int64
	_      [40]byte // As large as an order.
}

type totals struct {
	Amount, Sum, Count int64
	Client             uint32
}

// inquiry is a query for the totals. Its Tag comes back as their Amount.
type inquiry struct{ Tag int64 }

func (inquiry) TypeID() uint16 { return 3 }
func (deposit) TypeID() uint16 { return 1 }
func (totals) TypeID() uint16  { return 2 }

func (*tallyService) Name() string { return "tally" }

func (s *tallyService) Snapshot(w io.Writer) error {
	return binary.Write(w, binary.LittleEndian, s.totals)
}

func (s *tallyService) Restore(r io.Reader) error {
	return binary.Read(r, binary.LittleEndian, &s.totals)
}

var errOverdrawn = &service.Rejection{Code: 7, Reason: "negative"}

func (s *tallyService) Register(r *service.Registry) {
	events := service.Publish[totals](r)
	service.Handle(r, func(c *service.Context, d *deposit) (totals, error) {
		if d.Amount < 0 {
			return totals{}, errOverdrawn
		}
		s.totals = totals{d.Amount, s.Sum + d.Amount, s.Count + 1, c.Client()}
		events.Emit(c, s.totals)
		return s.totals, nil
	})
	service.Query(r, func(c *service.Context, q *inquiry) (totals, error) {
		if q.Tag < 0 {
			return totals{}, errOverdrawn
		}
		return totals{q.Tag, s.Sum, s.Count, c.Client()}, nil
	})
}

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tallyNode is a real node, and the options that reach it.
type tallyNode struct {
	testing.TB
	node    *node.Node
	config  config.Config
	options client.Options
	keyFile string
}

func startTally(t testing.TB, signed bool) *tallyNode {
	free := netip.MustParseAddrPort("127.0.0.1:0")
	n := &tallyNode{TB: t, config: config.Config{Data: t.TempDir(), SegmentMiB: 4, Listen: free, Feed: free, Admin: free, Log: slog.New(slog.DiscardHandler)}}
	if signed {
		n.makeKeys()
	}
	n.start()
	t.Cleanup(func() { noError(t, n.node.Stop()) })
	n.config.Listen = n.node.Status().Listen
	n.options.Addrs = []netip.AddrPort{n.config.Listen}
	return n
}

func (n *tallyNode) start() {
	var err error
	n.node, err = node.Start(n.Context(), n.config, func() service.Service { return new(tallyService) })
	noError(n, err)
}

func (n *tallyNode) makeKeys() {
	authority, err := keys.Init(filepath.Join(n.TempDir(), "keys"))
	noError(n, err)
	defer authority.Close()
	add := func(role keys.Role, name string) string {
		report, err := authority.Add([]keys.Holder{{Role: role, Name: name}}, time.Now().Add(time.Hour))
		noError(n, err)
		return report.Keys[0].File
	}
	n.keyFile, n.config.NodeKey = add(keys.RoleClient, "7"), add(keys.RoleNode, "a")
	n.options.Key, err = client.LoadKey(n.keyFile)
	noError(n, err)
}

func withAndWithoutKeys(t *testing.T, test func(*testing.T, *tallyNode)) {
	t.Run("unsigned", func(t *testing.T) { test(t, startTally(t, false)) })
	t.Run("signed", func(t *testing.T) { test(t, startTally(t, true)) })
}

func (n *tallyNode) through(tamper testenv.Tamper) *tallyNode {
	n.options.Addrs = []netip.AddrPort{testenv.Relay(n, n.config.Listen, tamper)}
	return n
}

func (n *tallyNode) dial(window int) *client.Session {
	n.Helper()
	n.options.Window = window
	s, err := client.Dial(n.Context(), n.options)
	noError(n, err)
	n.Cleanup(func() { noError(n, s.Close()) })
	return s
}

// call checks that it gets its own reply.
func (n *tallyNode) call(s *client.Session, amount int64) totals {
	got, err := client.Call[totals](n.Context(), s, deposit{Amount: amount})
	if err != nil || got.Amount != amount {
		n.Errorf("a deposit of %d: %+v, %v", amount, got, err)
	}
	return got
}

// pipeline deposits each request's own number, and checks that each was applied once.
func (n *tallyNode) pipeline(s *client.Session, count uint64) {
	var err error
	check := func(r *client.Reply) {
		got, wrong := client.Decode[totals](r.Payload)
		if i := int64(r.Number); wrong != nil || got.Amount != i || got.Count != i {
			n.Fatalf("reply %d is %+v (%v)", i, got, wrong)
		}
	}
	for next, end := s.Next(), s.Next()+count; err == nil && (next < end || s.InFlight() > 0); {
		for ; err == nil && next < end && s.InFlight() < s.Window(); next++ {
			_, err = client.Send(s, deposit{Amount: int64(next)})
		}
		_, polled := s.Poll(n.Context(), time.Minute, check)
		err = cmp.Or(err, polled)
	}
	if err != nil {
		n.Fatal(err)
	}
}
