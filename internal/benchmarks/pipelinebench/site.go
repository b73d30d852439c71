package pipelinebench

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spindle/spindle/internal/appliance/child"
	"github.com/spindle/spindle/internal/benchmarks/trial"
	"github.com/spindle/spindle/internal/benchmarks/veth"
	"github.com/spindle/spindle/internal/keys"
	"github.com/spindle/spindle/internal/sys/rest"
	"github.com/spindle/spindle/netpath/client"
)

// site is the keys and the data of a lone node or of a cluster. Contestants take turns on it, so that
// its journal has to be warmed up only once.
type site struct {
	dir string
	// command replaces "run".
	command  []string
	operator *tls.Config
	clients  []*client.Key
	// requests go on from trial to trial, since the exchange remembers each client's orders.
	requests []requests
	links    []netip.AddrPort // Of a cluster, once there is one.
	primary  int              // Which of them was that last.
	warm     bool
}

func newSite(parent string, command []string, clientIDs []uint32) (*site, error) {
	dir, err := os.MkdirTemp(parent, "site-")
	if err != nil {
		return nil, err
	}
	s := &site{dir: dir, command: command}
	holders := []keys.Holder{{Role: keys.RoleOperator, Name: "bench"}}
	for _, name := range []string{"a", "b", "c"} {
		holders = append(holders, keys.Holder{Role: keys.RoleNode, Name: name})
	}
	for _, id := range clientIDs {
		holders = append(holders, keys.Holder{Role: keys.RoleClient, Name: fmt.Sprint(id)})
	}
	authority, err := keys.Init(filepath.Join(dir, "keys"))
	if err != nil {
		return nil, err
	}
	defer authority.Close()
	if _, err := authority.Add(holders, time.Now().AddDate(1, 0, 0)); err != nil {
		return nil, err
	}
	return s, s.loadKeys(clientIDs)
}

func (s *site) keyFile(holder string) string { return filepath.Join(s.dir, "keys", holder+".key") }

func (s *site) loadKeys(clientIDs []uint32) error {
	for _, id := range clientIDs {
		key, err := client.LoadKey(s.keyFile(fmt.Sprint("client-", id)))
		if err != nil {
			return err
		}
		s.clients = append(s.clients, key)
	}
	operator, err := keys.LoadAdmin(s.keyFile("operator-bench"))
	if err == nil {
		s.operator = operator.ClientTLS()
	}
	return err
}

// firstData is the data directory of the lone node, or of the member that a cluster starts from.
func (s *site) firstData() string { return filepath.Join(s.dir, "a") }

// start returns once the contestant serves.
func (s *site) start(ctx context.Context, o *Options, c trial.Contestant, at seating) (*nodes, error) {
	n := &nodes{Options: o, site: s, contestant: c, seating: at}
	start := n.startAlone
	if c.Nodes > 1 {
		start = n.startCluster
	}
	err := start(ctx)
	if err == nil {
		n.connect()
		err = n.checkFitness(ctx)
	}
	if err != nil {
		n.kill()
		return nil, err
	}
	return n, nil
}

func (n *nodes) launch(cmd *exec.Cmd) error {
	cmd.Args = slices.Replace(cmd.Args, 1, 2, n.site.command...)
	if n.wire != nil {
		if err := n.wire.EnterServer(); err != nil { // The thread is the node's own, and ends with it.
			return err
		}
	}
	return cmd.Start()
}

func (n *nodes) configuration(replica int) string {
	lines := slices.Clone(n.Settings)
	if n.contestant.PacketPath == "xdp" {
		lines = append(lines, `packet_path = "xdp"`)
	}
	if replica < len(n.seating.settings) {
		lines = append(lines, n.seating.settings[replica])
	}
	return strings.Join(lines, "\n")
}

func (n *nodes) startAlone(context.Context) (err error) {
	config := n.site.firstData() + ".toml"
	node := child.OnLoopback(n.Program, "--data", n.site.firstData(), "--config", config, "--node-key", n.site.keyFile("node-a"))
	n.primary, node.Launch = &child.Member{Node: node}, n.launch
	n.cluster = &child.Cluster{Members: []*child.Member{n.primary}}
	if n.contestant.PacketPath == "xdp" {
		if n.wire, err = veth.New(); err != nil {
			return err
		}
		free := netip.AddrPortFrom(veth.ServerAddr, 0)
		node.Listen, node.Feed, node.Admin = free, free, free
	}
	if err := os.WriteFile(config, []byte(n.configuration(0)), 0o644); err != nil {
		return err
	}
	return node.Start()
}

// patient keeps a busy machine from dropping the standby. Commits wait for it instead, as the latencies show.
const patient = "ack_timeout = \"1m\"\nfailover_timeout = \"2m\"\nstall_timeout = \"2m\""

func (n *nodes) startCluster(ctx context.Context) error {
	n.cluster = &child.Cluster{Key: n.site.keyFile("operator-bench")}
	settings := fmt.Sprintf("durability = %q\n%s", n.contestant.Durability, patient)
	for i := range child.Usual {
		m := child.NewCluster(n.Program, n.site.dir, n.configuration(i), settings, child.Usual).Members[i]
		m.Args, m.Launch = append(m.Args, "--node-key", n.site.keyFile("node-"+m.Name)), n.launch
		n.cluster.Members = append(n.cluster.Members, m)
	}
	start := n.cluster.Start
	if n.site.links != nil {
		start = n.restartCluster
	}
	view, err := start(ctx)
	n.primary, n.epoch, n.site.links = view.Primary, view.Epoch, nil
	n.site.primary = slices.Index(n.cluster.Members, n.primary)
	for _, m := range n.cluster.Members {
		n.site.links = append(n.site.links, m.Link)
	}
	return err
}

func (n *nodes) restartCluster(ctx context.Context) (child.View, error) {
	for i, m := range n.cluster.Members {
		m.Link = n.site.links[i]
		if err := m.Start(); err != nil {
			return child.View{}, err
		}
	}
	if err := n.promote(ctx, n.cluster.Members[n.site.primary]); err != nil {
		return child.View{}, err
	}
	return n.cluster.Settle(ctx)
}

// promote spares the wait for failover_timeout. It is refused until the members have found each other.
func (n *nodes) promote(ctx context.Context, m *child.Member) error {
	for deadline := time.Now().Add(child.Patience); ; rest.For(ctx, 20*time.Millisecond) {
		output, err := exec.CommandContext(ctx, n.Program, "cluster", "promote", "--admin", m.Admin.String(), "--key", n.cluster.Key).CombinedOutput()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("cluster promote: %w: %s", err, output)
		}
	}
}

// stop leaves the site fit for the next contestant.
func (n *nodes) stop() error {
	defer n.kill()
	n.admin.CloseIdleConnections()
	return n.cluster.Stop(n.primary)
}

func (n *nodes) kill() {
	if n.cluster.Kill(); n.wire != nil {
		n.wire.Close()
		n.wire = nil
	}
}

// xdpObstacle says why a contestant cannot have XDP here, or returns nil.
func xdpObstacle(c trial.Contestant) error {
	if c.Nodes > 1 {
		return errors.New("XDP is measured on a lone node only, which has the veth to itself")
	}
	wire, err := veth.New()
	if err != nil {
		return fmt.Errorf("XDP needs root, for two network namespaces and a veth: %w", err)
	}
	wire.Close()
	return nil
}
