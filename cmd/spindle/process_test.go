package main

import (
	"bufio"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/spindle/spindle/affinity"
	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/child"
	"github.com/spindle/spindle/internal/testenv"
)

func TestSIGTERMUnderLoadAnswersAllThatWasJournaled(t *testing.T) {
	testenv.Slow(t)
	dir := diskDir(t)
	node := startNode(t, child.OnLoopback(program, "--data", dir))
	load := here.start(t, "load", "--to", node.Listen.String(), "--count", "1000000000", "--window", "256", "--timeout", "2s")
	awaitStatus(t, node, "orders", func(s adminapi.Status) bool { return s.Committed > 5000 })
	must(t, node.Stop())
	_ = load.Wait() // It gives up.
	expectMatch(t, load.stderr.String(), fmt.Sprintf(`with %d of \d+ orders acknowledged`, replay(t, dir).Requests))
	must(t, node.Start())
	if s := here.status(t, node.Admin); len(s.Notices) > 0 {
		t.Errorf("the next start found %q", s.Notices)
	}
}

func TestTheJSONLogIsJSONToItsLastLine(t *testing.T) {
	testenv.Slow(t)
	type entry struct{ Level, Msg, Error, Admin string }
	args := strings.Fields("run --log-format json --listen 127.0.0.1:0 --feed 127.0.0.1:0 --admin 127.0.0.1:0 --data " + diskDir(t))
	node := exec.CommandContext(t.Context(), program, args...)
	log, err := node.StderrPipe()
	must(t, err)
	must(t, node.Start())
	var last entry
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if last = decode[entry](t, lines.Bytes()); last.Msg != "serving" {
			continue
		}
		here.status(t, netip.MustParseAddrPort(last.Admin))
		must(t, node.Process.Signal(syscall.SIGTERM))
	}
	if err := node.Wait(); err != nil || !strings.HasPrefix(last.Msg, "stop") {
		t.Errorf("%v after %+v", err, last)
	}
	failed := here.start(t, append(args, "--config", "absent.toml")...)
	if _ = failed.Wait(); failed.ProcessState.ExitCode() != 1 || !strings.Contains(decode[entry](t, failed.stderr.Bytes()).Error, "absent.toml") {
		t.Errorf("a start that fails: %v, %s", failed.ProcessState, &failed.stderr)
	}
}

func TestTheExitStatusTellsAFailureFromAMistypedCommand(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, want := range map[string]int{"version": 0, "--help": 0, "journal verify absent": 1, "version --absent": 2, "absent": 2} {
		c := here.start(t, strings.Fields(line)...)
		if _ = c.Wait(); c.ProcessState.ExitCode() != want || (c.stderr.Len() == 0) != (want == 0) {
			t.Errorf("%s: %v, want %d; its errors: %q", line, c.ProcessState, want, &c.stderr)
		}
	}
}

func TestVersion(t *testing.T) {
	got := decode[struct{ Program, Service, Version, Module, Go string }](t, here.run(t, "version", "--json"))
	if got.Program != "spindle" || got.Service != "exchange" || got.Version == "" || got.Module != "github.com/spindle/spindle" || got.Go != runtime.Version() {
		t.Errorf("%+v", got)
	}
}

func TestOnlyAnOperatorGetsAProfile(t *testing.T) {
	s := newSite(t, "")
	s.start("a", "")
	s.refuses("profile heap --admin @a --key KEYS/reader-mon.key -o /stolen", "reader mon may not do this")
	s.refuses("profile cpu --admin @a --time 301s -o /long", "from 1 to 300")
	s.do("profile cpu --admin @a --time 1s -o /cpu", "profile goroutine --admin @a -o /stacks")
	for file, want := range map[string]string{"cpu": "PeriodType: cpu", "stacks": `\(\*Runner\)\.Run`} {
		output, err := exec.CommandContext(t.Context(), "go", "tool", "pprof", "-raw", s.dir+"/"+file).CombinedOutput()
		must(t, err)
		s.matches(output, want)
	}
	s.stop("a")
	s.matches([]byte(s.nodes["a"].Log()), `operator=ana .*path=/debug/pprof/profile`)
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	testenv.Slow(t)
	unit := writeFile(t, t.TempDir(), "spindle.service", strings.ReplaceAll(readDoc(t, "spindle.service"), "/usr/local/bin/spindle", program))
	// It only warns of a key that it does not know.
	if output, err := exec.CommandContext(t.Context(), testenv.Tool(t, "systemd-analyze"), "verify", unit).CombinedOutput(); err != nil || strings.Contains(string(output), "spindle") {
		t.Errorf("%v\n%s", err, output)
	}
}

func unitSetting(t *testing.T, key string) []string {
	return strings.Fields(regexp.MustCompile(`(?m)^` + key + `=(.*)`).FindStringSubmatch(readDoc(t, "spindle.service"))[1])
}

// startConfined runs a node in a namespace, as a user who has nothing but some capabilities.
func startConfined(t *testing.T, in *testenv.Namespace, capabilities []string, cpu int) *child.Node {
	dir, free := diskDir(t), netip.AddrPortFrom(in.Addr, 0)
	config := writeFile(t, dir, "c.toml", "auth = \"none\"\npacket_path = \"xdp\"\nsegment_mib = 1")
	set := "-all" + strings.ToLower(strings.ReplaceAll(strings.Join(capabilities, ""), "CAP_", ",+"))
	user := fmt.Sprint(1<<20 + os.Getpid()) // Locked memory is counted by user.
	setpriv := []string{testenv.Tool(t, "setpriv"), "--reuid", user, "--regid", user, "--clear-groups", "--no-new-privs", "--pdeathsig", "keep",
		"--bounding-set", set, "--inh-caps", set, "--ambient-caps", set}
	return startNode(t, &child.Node{
		Program: program, Args: []string{"--data", dir + "/data", "--config", config, "--cpus", fmt.Sprint(cpu)}, Listen: free, Feed: free, Admin: free,
		Launch: func(cmd *exec.Cmd) error {
			cmd.Path, cmd.Args = setpriv[0], slices.Concat(setpriv, cmd.Args)
			return in.Start(cmd)
		},
	})
}

func TestRootTheUnitsCapabilitiesAreEnoughAndEachIsNeeded(t *testing.T) {
	testenv.Slow(t)
	testenv.Root(t)
	granted := unitSetting(t, "AmbientCapabilities")
	if !slices.Equal(granted, unitSetting(t, "CapabilityBoundingSet")) {
		t.Error("the unit's two lists differ")
	}
	allowed, err := affinity.Current()
	if must(t, err); allowed.Len() < 2 {
		testenv.Missing(t, "two CPUs")
	}
	cpu := slices.Max(allowed.CPUs())
	for _, withheld := range append([]string{""}, granted...) {
		inside, outside := testenv.VethPair(t)
		node := startConfined(t, inside, slices.DeleteFunc(slices.Clone(granted), func(c string) bool { return c == withheld }), cpu)
		s := launcher(outside.Start).status(t, node.Admin)
		if (s.PacketPath == "xdp-copy") != (withheld == "") || s.Threads[0].Allowed.String() != fmt.Sprint(cpu) || !s.DirectIO {
			t.Errorf("without %q: %s on CPUs %v, lacking %q", withheld, s.PacketPath, s.Threads[0].Allowed, s.Missing)
		}
		if withheld == "" {
			launcher(outside.Start).run(t, "load", "--count", "5000", "--to", node.Listen.String())
			if c := launcher(outside.Start).status(t, node.Admin).NICs[0].Counts; c.Steered == 0 || c.Sent == 0 {
				t.Errorf("the orders went round XDP: %+v", c)
			}
		}
		must(t, node.Stop())
	}
}
