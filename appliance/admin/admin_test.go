package admin_test

import (
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/admin"
	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/appliance/node"
	"github.com/spindle/spindle/internal/keys"
	"github.com/spindle/spindle/internal/testenv"
	"github.com/spindle/spindle/netpath/client"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs a node with keys, and returns it and their directory.
func start(t *testing.T, cluster *config.Cluster) (adminapi.Status, string) {
	testenv.Slow(t)
	dir, free := filepath.Join(t.TempDir(), "keys"), netip.MustParseAddrPort("127.0.0.1:0")
	authority, err := keys.Init(dir)
	must(t, err)
	defer authority.Close()
	_, err = authority.Add([]keys.Holder{
		{Role: keys.RoleClient, Name: "1"}, {Role: keys.RoleNode, Name: "a"}, {Role: keys.RoleOperator, Name: "ana"}, {Role: keys.RoleReader, Name: "mon"},
	}, time.Now().AddDate(1, 0, 0))
	must(t, err)
	n, err := node.Start(t.Context(), config.Config{
		Data: t.TempDir(), SegmentMiB: 1, FeedEvents: 1024, Listen: free, Feed: free, Admin: free,
		NodeKey: dir + "/node-a.key", Cluster: cluster, Log: slog.New(slog.DiscardHandler),
	}, exchange.New)
	must(t, err)
	t.Cleanup(func() { must(t, n.Stop()) })
	return n.Status(), dir
}

func as(t *testing.T, node adminapi.Status, file string) admin.Node {
	key, err := admin.LoadKey(file)
	must(t, err)
	return admin.Node{Addr: node.Admin, Key: key}
}

func TestAnOperatorActsAndAReaderLooks(t *testing.T) {
	node, dir := start(t, nil)
	operator, reader := as(t, node, dir+"/operator-ana.key"), as(t, node, dir+"/reader-mon.key")
	key, err := client.LoadKey(dir + "/client-1.key")
	must(t, err)
	session, err := client.Dial(t.Context(), client.Options{Addrs: []netip.AddrPort{node.Listen}, Key: key})
	must(t, err)
	defer session.Close()

	_, asReader := reader.Pause(t.Context())
	_, withoutKey := admin.Node{Addr: node.Admin}.Status(t.Context())
	_, nodesKey := admin.LoadKey(dir + "/node-a.key")
	if asReader == nil || withoutKey == nil || nodesKey == nil {
		t.Fatalf("each must be refused: %v, %v, %v", asReader, withoutKey, nodesKey)
	}
	if text := errors.Join(asReader, withoutKey, nodesKey).Error(); strings.Contains(text, " --") {
		t.Errorf("a program is told of flags: %s", text)
	}
	_, err = operator.Pause(t.Context())
	must(t, err)
	s, err := reader.Status(t.Context())
	if must(t, err); !s.Paused || !s.Whole || s.Committed == 0 || s.Service != exchange.Name || s.Standing != (admin.Standing{Role: admin.Primary, AtRisk: true}) {
		t.Errorf("%+v", s)
	}
	taken, err := operator.Snapshot(t.Context())
	must(t, err)
	if file, err := os.Stat(taken.File); err != nil || file.Size() != taken.Bytes || taken.Sequence != s.Committed {
		t.Errorf("%+v: %v", taken, err)
	}
	if s, err = operator.Resume(t.Context()); err != nil || s.Paused {
		t.Errorf("%+v, %v", s, err)
	}
}

func TestAWatchStartsWithThePresentStanding(t *testing.T) {
	node, dir := start(t, &config.Cluster{Listen: netip.MustParseAddrPort("127.0.0.1:0")})
	reader, enough := as(t, node, dir+"/reader-mon.key"), errors.New("enough")
	s, err := reader.Status(t.Context())
	if must(t, err); s.Whole || s.Standing != (admin.Standing{Name: "a", Role: admin.Blank}) {
		t.Errorf("%+v", s)
	}
	err = reader.Watch(t.Context(), func(c admin.Change) error {
		if c.Standing != s.Standing || c.Time.IsZero() {
			t.Errorf("%+v", c)
		}
		return enough
	})
	if !errors.Is(err, enough) {
		t.Error(err)
	}
}
