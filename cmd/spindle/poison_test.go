package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/admin"
	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/child"
	"github.com/spindle/spindle/internal/appliance/datadir"
	"github.com/spindle/spindle/internal/netpath/wire"
	"github.com/spindle/spindle/internal/pipeline/keeper"
	"github.com/spindle/spindle/internal/testenv"
	"github.com/spindle/spindle/internal/testenv/manual"
	"github.com/spindle/spindle/netpath/client"
)

// The messages of testdata/brittle.
type (
	brittleAdd struct {
		Amount int32
		Poison bool
	}
	brittleTotal struct{ Value int64 }
)

func (brittleAdd) TypeID() uint16   { return 1 }
func (brittleTotal) TypeID() uint16 { return 2 }

func brittle(build string) string { return filepath.Join(filepath.Dir(program), build) }

var buildBrittle = sync.OnceValue(func() error {
	cmd := exec.Command("go", "build", "-o", brittle("old"), "-ldflags", "-s", "./testdata/brittle")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	return errors.Join(os.Link(brittle("old"), brittle("new")), os.Link(brittle("old"), brittle("loud")), os.Link(brittle("old"), brittle("quiet")))
})

// ward is a site that runs testdata/brittle, with one client that knows what the total must be.
type ward struct {
	*site
	session *client.Session
	total   int64
	poison  uint64
	answer  chan error // To the poison.
}

const poisonAmount = 1000

func newWard(t *testing.T) *ward {
	w := &ward{site: newSite(t, "")}
	t.Parallel()
	must(t, buildBrittle())
	w.program = brittle("old")
	return w
}

func loneWard(t *testing.T) *ward {
	w := newWard(t)
	data := filepath.Join(w.dir, "a")
	config := writeFile(t, w.dir, "a.toml", "segment_mib = 1\nfeed_events = 1024\n")
	w.nodes["a"] = &siteNode{startNode(t, child.OnLoopback(w.program, "--data", data, "--node-key", w.key("node-a"), "--config", config)), data}
	w.dial("a")
	return w
}

func clusterWard(t *testing.T, shared string) *ward {
	w := newWard(t)
	w.shared += shared
	w.start("a", "")
	w.start("b", "")
	w.start("w", `role = "witness"`)
	w.do("cluster init @a @b @w")
	w.dial("a", "b")
	return w
}

func (w *ward) dial(names ...string) {
	key, err := client.LoadKey(w.key("client-1"))
	must(w.T, err)
	o := client.Options{Key: key, Timeout: time.Minute}
	for _, name := range names {
		o.Addrs = append(o.Addrs, w.nodes[name].Listen)
	}
	session, err := client.Dial(w.Context(), o)
	must(w.T, err)
	w.Cleanup(func() { _ = session.Close() })
	w.session = session
	w.add(1, 2, 3)
}

// add also checks that nothing acknowledged is lost.
func (w *ward) add(amounts ...int32) {
	w.Helper()
	for _, amount := range amounts {
		w.total += int64(amount)
		if got, err := client.Call[brittleTotal](w.Context(), w.session, brittleAdd{Amount: amount}); err != nil || got.Value != w.total {
			w.Fatalf("the total is %d, want %d: %v", got.Value, w.total, err)
		}
	}
}

func (w *ward) upset(halting ...string) {
	w.Helper()
	w.answer = make(chan error, 1)
	go func() {
		_, err := client.Call[brittleTotal](w.Context(), w.session, brittleAdd{poisonAmount, true})
		w.answer <- err
	}()
	w.poison = w.awaitRole(halting[0], admin.Halted).Poison.Sequence
	w.expectHalted(halting...)
}

func (w *ward) expectHalted(names ...string) {
	w.Helper()
	for _, name := range names {
		p := w.awaitRole(name, admin.Halted).Poison
		if p == nil || p.Sequence != w.poison || p.Client != 1 || !slices.Contains(p.Values, adminapi.Value{Name: "Amount", Text: "1000"}) {
			w.Fatalf("%s has halted on %+v", name, p)
		}
		w.matches(w.do("status --admin @"+name), fmt.Sprintf(`role +halted.*input %d, the request Add Amount=1000 Poison=true from client 1.*`+
			`poisoned on request.*brittle/main.go.*Deploy a build.*skip %[1]d`, w.poison))
	}
}

func (w *ward) expectApplied() {
	w.Helper()
	must(w.T, <-w.answer)
	w.total += poisonAmount
	w.add(4)
}

func (w *ward) expectSkipped() {
	w.Helper()
	err := <-w.answer
	if rejected, ok := errors.AsType[*client.RejectedError](err); !ok || rejected.Code != wire.CodePanicked {
		w.Fatalf("the poison was answered with %v", err)
	}
	w.add(4)
}

func (w *ward) skip(at string) string { return fmt.Sprintf("skip %d --admin @%s", w.poison, at) }

// deploy stops a node by SIGTERM, if it runs.
func (w *ward) deploy(name, build string) {
	w.Helper()
	if w.nodes[name].Running() {
		w.stop(name)
	}
	w.nodes[name].Program = brittle(build)
	w.restart(name)
}

// with runs a command of one build, which must end with a status.
func (w *ward) with(build string, status int, command string) []byte {
	w.Helper()
	cmd := exec.CommandContext(w.Context(), brittle(build), w.words(command)...)
	output, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		w.Fatalf("%s: %v\n%s", command, cmd.ProcessState, output)
	}
	return output
}

// expectAlike replays directories with some builds, up to what a node has applied.
func (w *ward) expectAlike(node string, builds []string, dirs ...string) {
	w.Helper()
	to := w.status(node).Applied
	var first datadir.Digests
	for _, dir := range dirs {
		for _, build := range builds {
			d := decode[datadir.Digests](w.T, w.with(build, 0, fmt.Sprintf("journal replay --json --to %d %s", to, dir)))
			if first.StateDigest == "" {
				first = d
			} else if d.StateDigest != first.StateDigest || d.OutputDigest != first.OutputDigest {
				w.Errorf("%s gives %+v with the %s build, and %s %+v", dir, d, build, dirs[0], first)
			}
		}
	}
}

var bothBuilds = []string{"old", "new"}

func TestALoneNodeSurvivesAPoisonByAMendedBuild(t *testing.T) {
	w := loneWard(t)
	w.upset("a")
	w.deploy("a", "old")
	w.expectHalted("a")
	const section = "A poison input"
	w.do(w.step(section, "status"), w.step(section, "backup"))
	for _, command := range []string{w.step(section, "journal replay"), "journal export --events /copy"} {
		w.matches(w.with("old", 1, command), fmt.Sprintf(`input %d, the request Add Amount=1000.*poisoned on request.*\(\*counter\).add`, w.poison))
	}
	w.deploy("a", "new")
	w.expectApplied()

	// Back on the old build, the input's result is known to clients.
	w.dial("a")
	w.deploy("a", "old")
	w.expectHalted("a")
	w.refuses(w.skip("a")+" --yes", "an earlier run has applied input")
}

func TestALoneNodeSurvivesAPoisonByASkip(t *testing.T) {
	w := loneWard(t)
	w.refuses("skip 4 --yes --admin @a", "no node that answers has halted")
	w.upset("a")
	w.nodes["a"].Kill()
	w.restart("a")
	if taken := decode[keeper.Taken](t, w.do("snapshot --json --admin @a")); taken.Sequence != w.poison-1 {
		t.Errorf("a snapshot at %d, with the poison at %d", taken.Sequence, w.poison)
	}
	w.do("backup /copy --admin @a")
	w.refuses("skip 4 --yes --admin @a", fmt.Sprintf("halted on input %d, not 4", w.poison))
	w.refuses(w.skip("a"), "Amount=1000.*no effect.*nothing was changed")
	w.refuses(w.skip("a")+" --yes --key KEYS/reader-mon.key", "operator's key")
	w.expectHalted("a")
	w.do(strings.Replace(w.step("A poison input", "skip"), "81234", strconv.FormatUint(w.poison, 10), 1) + " --yes")
	w.expectSkipped()
	w.matches(w.do("cluster log --admin @a"), fmt.Sprintf(`halted.*ana[^\n]*skip %d[^\n]*done`, w.poison))
	w.matches(w.with("old", 0, "journal dump /a"), fmt.Sprintf(`\n%d [^\n]* SKIPPED Add Amount=1000 Poison=true\n`, w.poison))

	w.deploy("a", "new")
	w.add(5)
	w.do("backup /copy --admin @a", "restore /copy --data /restored")
	w.expectAlike("a", bothBuilds, "/a", "/copy", "/restored")
}

func TestAClusterSurvivesAPoisonByAMendedBuild(t *testing.T) {
	w := clusterWard(t, "")
	w.upset("a", "b")
	w.awaitRole("w", admin.Witness)
	w.deploy("a", "old")
	w.expectHalted("a")
	w.deploy("b", "new")
	w.await("b", "to apply the input", func(s adminapi.Status) bool { return s.Applied >= w.poison })
	w.refuses(w.skip("a")+" --yes", "b has applied input")
	w.deploy("a", "new")
	w.expectApplied()
	w.awaitWell("a", "b", "w")
	w.awaitLevel("a", "b")
	w.awaitLevel("b", "a")
	w.expectAlike("a", []string{"new"}, "/a", "/b")
}

func TestAClusterSurvivesAPoisonByASkip(t *testing.T) {
	w := clusterWard(t, "")
	w.upset("a", "b")
	w.nodes["a"].Kill()
	w.restart("a")
	w.matches(w.do(w.skip("w")+" --yes"), "is skipped on")
	w.expectSkipped()
	w.awaitSkip("a") // The kill may have cost it the knowledge that the input is committed.
	w.awaitWell("a", "b", "w")
	w.matches(w.do(w.skip("a")), "is skipped on a, b")

	w.stop("b")
	w.awaitRole("a", admin.Primary)
	w.moveAside("b")
	w.deploy("b", "new")
	w.awaitSkip("b")
	w.awaitWell("a", "b", "w")
	w.do("cluster switchover b --admin @a")
	w.add(5)
	w.do("backup /copy --admin @b")
	w.awaitLevel("a", "b")
	w.expectAlike("b", bothBuilds, "/a", "/b", "/copy")
}

// A standby that may not lead alone need not hear that the input was committed. It meets it when it
// takes over, and then has no primary to learn from.
func TestAStandbyThatHaltsAfterASkipLearnsOfIt(t *testing.T) {
	w := clusterWard(t, `on_standby_loss = "wait"`)
	w.upset("a")
	w.do(w.skip("a") + " --yes")
	w.expectSkipped()
	w.awaitSkip("b")
	w.awaitWell("a", "b")
}

// awaitSkip bears the moment in which the node starts again.
func (w *ward) awaitSkip(name string) {
	w.Helper()
	testenv.Await(w, name+" to learn of the skip", func() bool {
		s, err := adminapi.Client{Admin: w.nodes[name].Admin, TLS: w.reader.ClientTLS()}.Status(w.Context())
		return err == nil && len(s.Skipped) == 1 && s.Skipped[0].Operator == "ana"
	})
}

func TestNodesThatMissedASkipLearnOfIt(t *testing.T) {
	w := clusterWard(t, "")
	w.start("f", `role = "follower"`)
	w.do("cluster add @f --admin @a")
	w.upset("a", "b")
	w.stop("f")
	// b promotes itself only if it has not heard of the commit, and then it alone can lead.
	leader, absent := "a", "b"
	if c := w.status("b").Cluster; !c.Named("a").InSync {
		leader, absent = "b", "a"
	}
	w.stop(absent)
	w.matches(w.do(w.skip(leader)+" --yes"), "is skipped on "+leader+`\..*`+absent+" was not reached.*f was not reached")
	w.expectSkipped()

	// Out of the others' hearing, a mended build applies the input, and saves the result.
	w.stop(leader, "w")
	w.deploy(absent, "new")
	if taken := decode[keeper.Taken](t, w.do("snapshot --json --admin @"+absent)); taken.Sequence < w.poison {
		t.Fatalf("%s has a snapshot at %d, before the poison at %d", absent, taken.Sequence, w.poison)
	}
	for _, name := range []string{"w", leader, "f"} {
		w.restart(name)
	}
	w.awaitSkip(absent)
	w.awaitSkip("f")
	w.awaitWell("a", "b", "f")
	w.do("cluster switchover " + absent + " --admin @w")
	w.add(5)
	w.awaitLevel("f", absent)
	w.awaitLevel(leader, absent)
	w.expectAlike(absent, bothBuilds, "/a", "/b", "/f")
	w.matches(w.do("cluster log --admin @f"), `\sf +ana[^\n]*skip`)
}

// TestTryingANewBuild runs the commands in docs/operating/reading.md.
func TestTryingANewBuild(t *testing.T) {
	w := loneWard(t)
	w.add(4, 5, 6, 7)
	seven := w.status("a").Applied
	w.add(8, 7, 9)
	script := manual.Read(t, "docs/operating/reading.md").Block(t, "Trying a new build", "sh").Text
	must(t, errors.Join(os.Symlink(brittle("old"), filepath.Join(w.dir, "old")), os.Symlink(brittle("new"), filepath.Join(w.dir, "new"))))
	shell := exec.CommandContext(t.Context(), "sh", "-ec", script)
	shell.Dir, shell.Env = w.dir, append(os.Environ(), "A="+w.nodes["a"].Admin.String(), "SPINDLE_ADMIN_KEY="+w.key("operator-ana"))
	output, err := shell.CombinedOutput()
	if w.matches(output, "The builds agree up to input .* on 10 requests"); err != nil {
		t.Fatal(err)
	}

	const compare = "journal compare /copy --with /old"
	for build, what := range map[string]string{"loud": "output", "quiet": "state"} {
		w.matches(w.with(build, 1, compare), fmt.Sprintf(`The %s differs after this input:\n%d [^\n]* Add Amount=7 `, what, seven))
	}
	w.with("quiet", 0, compare+" --output-only")
	w.matches(w.with("new", 1, "journal compare /copy --with /a.toml"), "the other build.*cannot replay")
}
