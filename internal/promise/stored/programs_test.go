//go:build linux

package stored

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/spindle/spindle/internal/appliance/child"
	"github.com/spindle/spindle/internal/testenv"
)

// program is one of the real binaries.
type program string

const (
	spindle program = "spindle"
	almanac program = "almanac"
)

var binaries string

func TestMain(m *testing.M) {
	code := m.Run()
	_ = os.RemoveAll(binaries)
	os.Exit(code)
}

var build = sync.OnceValue(func() (err error) {
	if binaries, err = os.MkdirTemp("", "spindle-test-"); err != nil {
		return err
	}
	cmd := exec.Command("go", "build", "-o", binaries, "../../../cmd/spindle", "./testdata/almanac")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	return nil
})

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (p program) path(t *testing.T) string {
	t.Helper()
	must(t, build())
	return filepath.Join(binaries, string(p))
}

// try returns a command's standard output, and an error with what else it printed.
func (p program) try(t *testing.T, args ...string) ([]byte, error) {
	t.Helper()
	var stderr bytes.Buffer
	path := p.path(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Stderr = []string{}, &stderr // Without the user's own keys.
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s%s", p, args[0], err, output, &stderr)
	}
	return output, err
}

func (p program) run(t *testing.T, args ...string) []byte {
	t.Helper()
	output, err := p.try(t, args...)
	must(t, err)
	return output
}

// node returns one that has not started. Its segments are the smallest.
func (p program) node(t *testing.T, data, config string, args ...string) *child.Node {
	t.Helper()
	path := filepath.Join(t.TempDir(), "node.toml")
	must(t, os.WriteFile(path, []byte("segment_mib = 1\nfeed_events = 1024\n"+config), 0o600))
	n := child.OnLoopback(p.path(t), append([]string{"--data", data, "--config", path}, args...)...)
	t.Cleanup(n.Kill)
	return n
}

func (p program) start(t *testing.T, data string, args ...string) *child.Node {
	t.Helper()
	n := p.node(t, data, "", args...)
	must(t, n.Start())
	return n
}

// status is the part of `status --json` that the tests wait on.
type status struct {
	Role      string   `json:"role"`
	AtRisk    bool     `json:"at_risk"`
	Committed uint64   `json:"committed"`
	Timers    uint64   `json:"timers"`
	Alarms    []string `json:"alarms"`
	Poison    *struct {
		Sequence uint64 `json:"sequence"`
	} `json:"poison"`
}

func (p program) status(t *testing.T, n *child.Node, args ...string) (s status) {
	t.Helper()
	must(t, json.Unmarshal(p.run(t, append([]string{"status", "--json", "--admin", n.Admin.String()}, args...)...), &s))
	return s
}

// A member's link address is stored in its cluster, so each has fixed ports at an address of its own
// on loopback.
func memberAddr(name string, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 83, 80, name[0]}), port)
}

const linkPort = 17403

// holdMemberAddrs waits for any other test that uses those addresses, even in another process.
func holdMemberAddrs(t *testing.T) {
	t.Helper()
	testenv.Await(t, "the members' addresses", func() bool {
		lock, err := net.Listen("unix", "@spindle-test-stored-members")
		if err == nil {
			t.Cleanup(func() { _ = lock.Close() })
		}
		return err == nil
	})
}

// member returns a node of the cluster in dir, which has not started. The one named c is the witness.
func member(t *testing.T, dir, keys, name string) *child.Node {
	t.Helper()
	role := "replica"
	if name == "c" {
		role = "witness"
	}
	config := fmt.Sprintf("[cluster]\nname = %q\nrole = %q\nlisten = %q\nack_timeout = '2s'\nfailover_timeout = '3s'\n", name, role, memberAddr(name, linkPort))
	n := spindle.node(t, filepath.Join(dir, name), config, "--node-key", filepath.Join(keys, "node-test-only-"+name+".key"))
	n.Listen, n.Feed, n.Admin = memberAddr(name, 17400), memberAddr(name, 17401), memberAddr(name, 17402)
	return n
}

// The key files of a generation that are not a node's.
const (
	operatorKey = "operator-test-only.key"
	clientKey   = "client-7.key"
)

// awaitPrimary returns the replica that leads, once the other is in sync.
func awaitPrimary(t *testing.T, keys string, replicas ...*child.Node) (primary *child.Node) {
	t.Helper()
	testenv.Await(t, "a primary with a standby", func() bool {
		for _, primary = range replicas {
			if s := spindle.status(t, primary, "--key", filepath.Join(keys, operatorKey)); s.Role == "primary" && !s.AtRisk {
				return true
			}
		}
		return false
	})
	return primary
}
