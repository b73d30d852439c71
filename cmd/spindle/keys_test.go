package main

import (
	"bytes"
	"encoding/hex"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/child"
	"github.com/spindle/spindle/internal/keys"
	"github.com/spindle/spindle/internal/netpath/wire"
	"github.com/spindle/spindle/internal/testenv"
)

// keyedNode is a node with keys. The test's working directory has the authority, in spindle-keys,
// and the node's own copy of its key, in etc.
type keyedNode struct {
	*child.Node
	t    *testing.T
	data string
}

func startKeyedNode(t *testing.T) keyedNode {
	testenv.Slow(t)
	t.Chdir(t.TempDir())
	n := keyedNode{t: t, data: diskDir(t)}
	n.Node = child.OnLoopback(program, "--data", n.data, "--config", "etc/node.toml")
	n.do("keys init", "keys add client 7-8", "keys add operator ana bo", "keys add reader mon", "keys add node a")
	must(t, os.Mkdir("etc", 0o700))
	writeFile(t, "etc", "node.toml", `node_key = "node.key"`)
	n.install("@node-a.key")
	startNode(t, n.Node)
	return n
}

// words splits a command, in which @ stands for the authority's directory.
func (n keyedNode) words(command string) []string {
	return strings.Fields(strings.NewReplacer("@", "spindle-keys/", "ADDR", n.Admin.String(), "PORT", n.Listen.String()).Replace(command))
}

func (n keyedNode) read(file string) []byte {
	text, err := os.ReadFile(n.words(file)[0])
	must(n.t, err)
	return text
}

func (n keyedNode) install(file string) { writeFile(n.t, "etc", "node.key", string(n.read(file))) }

func (n keyedNode) begin(command string) *command { return here.start(n.t, n.words(command)...) }

func (n keyedNode) do(commands ...string) (output []byte) {
	n.t.Helper()
	for _, command := range commands {
		output = n.begin(command).output(n.t)
	}
	return output
}

func (n keyedNode) fails(c *command, pattern string) {
	n.t.Helper()
	hung := time.AfterFunc(time.Minute, func() { _ = c.Process.Kill() })
	defer hung.Stop()
	if _ = c.Wait(); c.ProcessState.ExitCode() < 1 || !regexp.MustCompile(pattern).Match(c.stderr.Bytes()) {
		n.t.Errorf("%v: %v\nstderr: %s\nwant: %s", c.Args[1:], c.ProcessState, &c.stderr, pattern)
	}
}

func (n keyedNode) status() adminapi.Status {
	return decode[adminapi.Status](n.t, n.do("status --json --admin ADDR --key @reader-mon.key"))
}

func (n keyedNode) awaitOrders() {
	before := n.status().Committed
	testenv.Await(n.t, "more orders", func() bool { return n.status().Committed > before+100 })
}

func TestKeysRotateAndRevokeUnderLoad(t *testing.T) {
	n := startKeyedNode(t)
	n.do("load --to PORT --count 10 --key @client-8.key")
	if dump := n.do("journal dump " + n.data); len(regexp.MustCompile(`client=8 session=\d+ number=[1-9]`).FindAll(dump, -1)) != 10 {
		t.Errorf("the journal does not show the key's client:\n%s", dump)
	}
	const steadily = "load --to PORT --count 1000000 --rate 2000 --timeout 2s --key "
	old := n.begin(steadily + "@client-7.key")
	n.awaitOrders()
	n.do("keys rotate client 7", "keys push --admin ADDR")
	n.awaitOrders() // The old key still works.

	fresh := n.begin(steadily + "@client-7.2.key")
	n.do("keys revoke client 7 --old", "keys revoke client 8")
	pushed := decode[struct{ Nodes []keys.Summary }](t, n.do("keys push --admin ADDR --json"))
	if len(pushed.Nodes) != 1 || pushed.Nodes[0].ListVersion != 5 || pushed.Nodes[0].Clients != 1 {
		t.Errorf("%+v", pushed)
	}
	n.fails(old, "revoked")
	n.awaitOrders()
	must(t, fresh.Process.Signal(syscall.SIGINT))
	_ = fresh.Wait() // It was interrupted.

	n.Kill()
	must(t, n.Start()) // Its key file still has the first list.
	before := n.status().Committed
	n.fails(n.begin("load --to PORT --count 10 --timeout 500ms --key @client-7.key"), "revoked")
	n.fails(n.begin("load --to PORT --count 10 --timeout 500ms --client 7"), "key")
	if after := n.status().Committed; after != before {
		t.Errorf("clients without a valid key took the journal from %d to %d", before, after)
	}
	n.do("load --to PORT --count 10 --key @client-7.2.key")
}

func TestKeysOfReadersAndOperators(t *testing.T) {
	n := startKeyedNode(t)
	for _, command := range []string{"pause", "resume", "snapshot", "backup archive --follow", "keys push"} {
		n.fails(n.begin(command+" --admin ADDR --key @reader-mon.key"), "key 1 of reader mon may not.*operator's key")
	}
	if s := n.status(); s.Intake != "open" || s.Snapshot > 0 {
		t.Errorf("a reader changed the node: %+v", s)
	}
	t.Setenv("SPINDLE_ADMIN_KEY", "spindle-keys/operator-ana.key")
	n.do("load --to PORT --count 100 --key @client-7.key", "pause --admin ADDR", "resume --admin ADDR", "snapshot --admin ADDR")

	following := n.begin("backup archive --follow --admin ADDR --key @operator-bo.key")
	testenv.Await(t, "the backup", func() bool {
		s := n.status()
		return s.BackedUp == s.Committed
	})
	n.do("keys revoke operator bo", "keys push --admin ADDR --key @operator-bo.key")
	n.fails(following, "key 1 of operator bo is revoked") // The node is idle, so this was an open stream.
	n.do("backup archive --admin ADDR")

	public := n.do("status --json --admin ADDR")
	must(t, n.Stop())
	if !regexp.MustCompile(`operator=ana .*path=/pause`).MatchString(n.Log()) {
		t.Errorf("the log does not say who paused:\n%s", n.Log())
	}
	public = append(append(public, n.Log()...), n.do("keys list --json")...)
	must(t, filepath.WalkDir("archive", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			public = append(public, n.read(path)...)
		}
		return err
	}))
	key, err := wire.ParseKey(n.read("@client-7.key"))
	must(t, err)
	if bytes.Contains(public, key.Secret[:]) || bytes.Contains(public, hex.AppendEncode(nil, key.Secret[:])) {
		t.Error("a client's secret is in the status, the log, the list or the archive")
	}
}

func TestKeysOfANodeRotateWithoutARestart(t *testing.T) {
	n := startKeyedNode(t)
	n.do("keys rotate node a --days 10")
	n.install("@node-a.2.key")
	var pushed keys.Summary
	testenv.Await(t, "the new key", func() bool {
		pushed = decode[struct{ Nodes []keys.Summary }](t, n.do("keys push --admin ADDR --json")).Nodes[0]
		return pushed.Number == 2
	})
	if len(pushed.Warnings) != 1 || !strings.Contains(pushed.Warnings[0], "expires") {
		t.Errorf("no warning of a key that lasts ten days: %+v", pushed)
	}
	n.do("keys revoke node a --old", "keys push --admin ADDR", "pause --admin ADDR --key @operator-ana.key", "keys revoke node a")
	n.fails(n.begin("keys push --admin ADDR"), "not trusted: key 2 of node a is revoked")
	n.fails(n.begin("resume --admin ADDR --key @operator-ana.key"), "not trusted: key 2 of node a is revoked")
}

func TestKeysMistakesNameCauseAndCure(t *testing.T) {
	n := startKeyedNode(t)
	open := startNode(t, child.OnLoopback(program, "--data", diskDir(t))).Admin.String()
	must(t, os.CopyFS("stale", os.DirFS("spindle-keys")))
	n.do("keys init other", "keys add operator eve --dir other", "keys add client 9")
	n.fails(n.begin("keys push --admin "+open+",ADDR"), "has no keys") // The second node must still get it.
	authority, err := keys.Open("spindle-keys")
	must(t, err)
	_, err = authority.Add([]keys.Holder{{Role: keys.RoleReader, Name: "late"}}, time.Now().Add(-time.Hour))
	must(t, err)
	must(t, authority.Close())
	writeFile(t, ".", "both.toml", "node_key = \"etc/node.key\"\nauth = \"none\"")
	writeFile(t, ".", "more.toml", `more_addresses = ["192.0.2.1"]`)
	writeFile(t, ".", "wrong.toml", `node_key = "spindle-keys/reader-mon.key"`)
	const free = " --listen 127.0.0.1:0 --feed 127.0.0.1:0 --admin 127.0.0.1:0"
	for _, c := range [][2]string{
		{"status --admin ADDR", `demands a key.*--key`},
		{"backup archive --follow --admin ADDR", `demands a key.*--key`},
		{"status --key @reader-mon.key --admin " + open, `has no keys: leave out --key`},
		{"status --admin ADDR --key @client-7.key", `key 1 of client 7.*operator's or a reader's`},
		{"status --admin ADDR --key @node-a.key", `key 1 of node a.*keys add operator`},
		{"status --admin ADDR --key other/operator-eve.key", `another authority.*same directory`},
		{"status --admin ADDR --key @reader-late.key", `expired at.*set the clock.*keys rotate reader late`},
		{"status --admin ADDR --key both.toml", `not a key file`},
		{"keys push --admin ADDR --dir stale", `version 2, and the node has 3.*newest copy`},
		{"keys push --admin ADDR --dir other", `another authority`},
		{"keys init", `already has an authority`},
		{"keys init etc", `holds other files`},
		{"keys list --dir etc", `no authority.*keys init`},
		{"keys add admin x", `unknown role.*operator`},
		{"keys add node ../x", `as a name`},
		{"keys add client 1-99999", `more than 16384`},
		{"keys add client 1 --days 5", `does not expire`},
		{"keys revoke client 7 --number 0", `numbered from 1`},
		{"run --config both.toml" + free, `a key, and also auth = "none"`},
		{"run --config more.toml" + free, `192.0.2.1 is not on loopback.*keys init`},
		{"run --node-key @operator-ana.key" + free, `keys add node`},
		{"image build -o x.img --config wrong.toml", `wrong.toml.*keys add node`},
	} {
		n.fails(n.begin(c[0]), c[1])
	}
	t.Setenv("SPINDLE_ADMIN_KEY", "absent.key")
	n.fails(n.begin("status --admin ADDR"), `SPINDLE_ADMIN_KEY.*absent.key`)
	if listed := n.do("status --admin ADDR --key @reader-mon.key", "keys list"); !regexp.MustCompile(`late +1 +expired +20\d\d-`).Match(listed) {
		t.Errorf("the list:\n%s", listed)
	}
}
