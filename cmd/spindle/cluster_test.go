package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/spindle/spindle/appliance/admin"
	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/child"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/appliance/datadir"
	"github.com/spindle/spindle/internal/keys"
	"github.com/spindle/spindle/internal/testenv"
)

// site is real processes on loopback, with keys, run by the commands of docs/operating/runbook.md. Each node has
// an address of its own and the default ports, as on a machine of its own.
type site struct {
	*testing.T
	program string
	dir     string
	network [4]byte
	shared  string // What every node has in [cluster].
	nodes   map[string]*siteNode
	reader  *keys.Credentials // From before any revocation.
}

type siteNode struct {
	*child.Node
	data string
}

// patient keeps a busy test machine from causing failovers. A killed node is still noticed at once, by its links.
const patient = "ack_timeout = \"1s\"\nfailover_timeout = \"2s\"\nstall_timeout = \"30s\"\n"

func newSite(t *testing.T, shared string) *site {
	testenv.Slow(t)
	s := &site{t, program, diskDir(t), [4]byte{127, byte(1 + rand.IntN(250)), byte(rand.IntN(256))}, patient + shared, map[string]*siteNode{}, nil}
	s.do("keys init KEYS", "keys add client 1 --dir KEYS", "keys add operator ana --dir KEYS", "keys add reader mon --dir KEYS",
		"keys add node a b c d f w --dir KEYS")
	var err error
	s.reader, err = keys.LoadAdmin(s.key("reader-mon"))
	must(t, err)
	return s
}

// usualSite is two replicas, of which a is the primary, and the witness w.
func usualSite(t *testing.T, shared string) *site {
	s := newSite(t, shared)
	s.start("a", "")
	s.start("b", "")
	s.start("w", `role = "witness"`)
	s.do("cluster init @a @b @w")
	return s
}

// start runs a node at a new address, with more lines in its [cluster]. Its name is that of its key.
func (s *site) start(name, cluster string, top ...string) *siteNode {
	s.network[3]++
	at := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.AddrFrom4(s.network), port) }
	n := &siteNode{data: filepath.Join(s.dir, name)}
	text := fmt.Sprintf("data = %q\nnode_key = \"keys/node-%s.key\"\nsegment_mib = 1\nfeed_events = 65536\n%s\n[cluster]\n%s\n%s\n",
		n.data, name[:1], strings.Join(top, "\n"), s.shared, cluster)
	n.Node = &child.Node{
		Program: s.program, Args: []string{"--config", writeFile(s.T, s.dir, name+".toml", text)},
		Listen: at(config.DefaultListenPort), Feed: at(config.DefaultFeedPort), Admin: at(config.DefaultAdminPort),
	}
	s.Cleanup(func() {
		if n.Kill(); s.Failed() {
			s.Logf("%s printed:\n%s", name, n.Log())
		}
	})
	s.nodes[name] = n
	must(s.T, n.Start())
	return n
}

func (s *site) restart(name string) {
	s.Helper()
	must(s.T, s.nodes[name].Start())
}

func (s *site) stop(names ...string) {
	s.Helper()
	for _, name := range names {
		must(s.T, s.nodes[name].Stop())
	}
}

func (s *site) key(holder string) string { return filepath.Join(s.dir, "keys", holder+".key") }

// words splits a command. @a is the admin address of a, /a a path in the site, and KEYS the authority.
// A command that asks a node gets the operator's key, unless it has one.
func (s *site) words(command string) []string {
	words := strings.Fields(strings.ReplaceAll(command, "KEYS", "/keys"))
	for i, word := range words {
		switch word[0] {
		case '@':
			words[i] = s.nodes[word[1:]].Admin.String()
		case '/':
			words[i] = s.dir + word
		}
	}
	if strings.Contains(command, "@") && !slices.Contains(words, "--key") {
		words = append(words, "--key", s.key("operator-ana"))
	}
	return words
}

func (s *site) begin(command string) *command { return here.start(s.T, s.words(command)...) }

func (s *site) do(commands ...string) (output []byte) {
	s.Helper()
	for _, command := range commands {
		output = s.begin(command).output(s.T)
	}
	return output
}

func (s *site) matches(text []byte, pattern string) {
	s.Helper()
	if !regexp.MustCompile("(?s)" + pattern).Match(text) {
		s.Errorf("want %q in:\n%s", pattern, text)
	}
}

// refuses runs a command that must fail, and say why.
func (s *site) refuses(command, pattern string) {
	s.Helper()
	c := s.begin(command)
	if _ = c.Wait(); c.ProcessState.ExitCode() != 1 {
		s.Fatalf("%s: %v\n%s%s", command, c.ProcessState, &c.stdout, &c.stderr)
	}
	s.matches(c.stderr.Bytes(), pattern)
}

func (s *site) status(name string) adminapi.Status {
	s.Helper()
	status, err := adminapi.Client{Admin: s.nodes[name].Admin, TLS: s.reader.ClientTLS()}.Status(s.Context())
	must(s.T, err)
	return status
}

func (s *site) await(name, what string, holds func(adminapi.Status) bool) (last adminapi.Status) {
	s.Helper()
	held := false
	defer func() {
		if !held {
			s.Logf("%s is %s, with alarms %q and %+v", name, last.Role, last.Alarms, last.Cluster)
		}
	}()
	testenv.Await(s, name+" "+what, func() bool { last = s.status(name); return holds(last) })
	held = true
	return last
}

func (s *site) awaitRole(name string, role admin.Role) adminapi.Status {
	s.Helper()
	return s.await(name, "to be "+string(role), func(status adminapi.Status) bool { return status.Role == role })
}

func (s *site) awaitAlarm(name, pattern string) {
	s.Helper()
	s.await(name, "to raise the alarm "+pattern, func(status adminapi.Status) bool {
		return slices.ContainsFunc(status.Alarms, regexp.MustCompile(pattern).MatchString)
	})
}

// awaitWell waits until each node sees a primary, every member answering and every replica in sync.
func (s *site) awaitWell(names ...string) {
	s.Helper()
	for _, name := range names {
		s.await(name, "to be well", func(status adminapi.Status) bool {
			c := status.Cluster
			return c.Primary != "" && c.Settled && !status.AtRisk && len(status.Alarms) == 0 &&
				!slices.ContainsFunc(c.Members, func(m adminapi.MemberStatus) bool { return m.Role.String() == "replica" && !m.InSync })
		})
	}
}

// awaitLevel waits until a node has applied all that another has.
func (s *site) awaitLevel(name, with string) {
	s.Helper()
	applied := s.status(with).Applied
	s.await(name, "to catch up with "+with, func(status adminapi.Status) bool { return status.Applied >= applied })
}

func (s *site) requestPorts(names []string) string {
	var addrs []string
	for _, name := range names {
		addrs = append(addrs, s.nodes[name].Listen.String())
	}
	return strings.Join(addrs, ",")
}

// load starts to send orders to some nodes. The result waits until each has been acknowledged.
func (s *site) load(count, rate int, to ...string) (wait func()) {
	c := s.begin(fmt.Sprintf("load --json --count %d --rate %d --seed %d --to %s --key KEYS/client-1.key", count, rate, rand.Uint32(), s.requestPorts(to)))
	return func() {
		s.Helper()
		if got := decode[struct{ Acknowledged int }](s.T, c.output(s.T)).Acknowledged; got != count {
			s.Fatalf("%d of %d orders were acknowledged", got, count)
		}
	}
}

// agree stops some nodes, the primary last, and checks that each has the same result of so many requests.
func (s *site) agree(requests uint64, names ...string) {
	s.Helper()
	for _, name := range names {
		s.awaitLevel(name, names[len(names)-1])
	}
	s.stop(names...)
	var first datadir.Digests
	for i, name := range names {
		d := decode[datadir.Digests](s.T, s.do("journal replay --json /"+name))
		if i == 0 {
			first = d
		}
		if d.Requests != requests || d.StateDigest != first.StateDigest || d.OutputDigest != first.OutputDigest {
			s.Errorf("want %d requests, and the same digests:\n%s has %+v\n%s has %+v", requests, names[0], first, name, d)
		}
	}
}

func (s *site) moveAside(name string) {
	s.Helper()
	must(s.T, os.Rename(s.nodes[name].data, s.nodes[name].data+".old"))
}

// growing is the output of a command that still runs.
type growing struct {
	sync.Mutex
	text bytes.Buffer
}

func (g *growing) Write(p []byte) (int, error) {
	g.Lock()
	defer g.Unlock()
	return g.text.Write(p)
}

func (g *growing) await(t *testing.T, pattern string) {
	t.Helper()
	testenv.Await(t, "the output "+pattern, func() bool {
		g.Lock()
		defer g.Unlock()
		return regexp.MustCompile("(?s)" + pattern).Match(g.text.Bytes())
	})
}
