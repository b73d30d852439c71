package host

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/admin"
	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/adminport"
	"github.com/spindle/spindle/internal/appliance/datadir"
	"github.com/spindle/spindle/internal/image"
	"github.com/spindle/spindle/internal/journal"
	"github.com/spindle/spindle/internal/journal/archive"
	"github.com/spindle/spindle/internal/keys"
	"github.com/spindle/spindle/internal/testenv"
)

const (
	noAuth   = "auth = \"none\"\n"
	longTime = time.Minute
)

func servingFake(t *testing.T) *fakeServer {
	t.Parallel()
	s := newFakeServer(t, noAuth, nil)
	s.await(adminapi.HostServing, 1)
	s.expectNudges(1)
	return s
}

func TestABuildThatIsNotHealthyGivesWayToTheOld(t *testing.T) {
	s := servingFake(t)
	for _, c := range []struct {
		build, why string
		within     time.Duration
	}{
		{"crashes", "it crashed", longTime}, {"allergic", "it halted: input", longTime}, {"has no driver", "not serving within 1s", time.Second},
	} {
		status, err := s.Upgrade(t.Context(), fakeBuild(c.build), c.within, nil)
		if testenv.FailsWith(t, err, c.why); status.Slots.Running.Build != adminapi.BuildID(fakeBuild("first")) || status.State != adminapi.HostServing {
			t.Fatalf("after %q: %+v", c.build, status.Slots)
		}
	}
	_, err := s.Rollback(t.Context(), longTime, nil)
	testenv.FailsWith(t, err, "no build that has run well")
	s.expectNudges(2)
}

func TestAGoodBuildIsKeptUntilARollback(t *testing.T) {
	s := servingFake(t)
	_, err := s.Upgrade(t.Context(), fakeBuild("second"), longTime, nil)
	testenv.Must(t, err)

	build := fakeBuild("third")
	for want, o := range map[string]adminapi.SlotCommand{
		"does not match its checksum": {Within: longTime, SHA256: adminapi.BuildID(nil), Bytes: len(build)},
		"did not arrive whole":        {Within: longTime, SHA256: adminapi.BuildID(build), Bytes: len(build) + 1},
		"a slot holds":                {Within: longTime, SHA256: adminapi.BuildID(build), Bytes: 1 << 40},
		"no unified kernel image":     {Within: longTime, SHA256: adminapi.BuildID(build[:20]), Bytes: 20},
	} {
		command, _ := json.Marshal(o)
		_, err := adminport.Ask[adminapi.HostStatus](t.Context(), adminport.Target(s.Client), http.MethodPost, "/host/upgrade", fmt.Appendf(nil, "%-*s%s", adminapi.UpgradeCommandBytes, command, build))
		testenv.FailsWith(t, err, want)
	}
	status, err := s.Reboot(t.Context(), longTime, nil)
	if err != nil || status.Slots.Running.Build != adminapi.BuildID(fakeBuild("second")) {
		t.Fatalf("after a reboot: %+v, %v", status.Slots, err)
	}
	s.expectNudges(2)
	if status, err = s.Rollback(t.Context(), longTime, nil); err != nil || status.Slots.Running.Build != adminapi.BuildID(fakeBuild("first")) {
		t.Fatalf("after a rollback: %+v, %v", status.Slots, err)
	}
	s.expectNudges(3)
	log, err := s.Log(t.Context())
	testenv.Must(t, err)
	for _, command := range []string{"image upgrade " + adminapi.BuildID(fakeBuild("second")), "image reboot", "image rollback"} {
		if !slices.ContainsFunc(log.Entries, func(e adminapi.LogEntry) bool { return e.What == command && e.Outcome == "done" }) {
			t.Errorf("no %q in %+v", command, log.Entries)
		}
	}
}

func TestAPoisonInputHaltsUntilAnUpgrade(t *testing.T) {
	s := servingFake(t)
	s.upset(nudge{Poison: true}, adminapi.HostHalted, 1)
	s.outlast(100 * time.Millisecond)
	status, err := s.Status(t.Context())
	if err != nil || status.Role != admin.Halted || !strings.Contains(status.Host.Fault, "panicked: poisoned") {
		t.Fatalf("%+v, %v", status.Host, err)
	}
	copied, err := archive.Backup(t.Context(), s.Admin, filepath.Join(t.TempDir(), "copy"), archive.BackupOptions{})
	if err != nil || !strings.Contains(status.Host.Fault, fmt.Sprintf("input %d ", copied.Last)) {
		t.Errorf("the backup ends at %d, and not with the poison: %v", copied.Last, err)
	}

	// It halts again in replay, and as it was halted before, it keeps a build that does no better.
	after, err := s.Upgrade(t.Context(), fakeBuild("second"), longTime, nil)
	if err != nil || after.State != adminapi.HostHalted || after.Slots.Running.Name != "b" {
		t.Fatalf("%+v, %v", after, err)
	}
	if logs, err := s.Logs(t.Context()); err != nil || !strings.Contains(logs.Crash, "poisoned") || strings.Count(logs.Log, "msg=halted") != 2 {
		t.Errorf("%+v, %v", logs, err)
	}
	_, err = s.Upgrade(t.Context(), fakeBuild("mended"), longTime, nil)
	testenv.Must(t, err)
	s.expectNudges(3)
	_, err = s.Rollback(t.Context(), longTime, nil)
	testenv.FailsWith(t, err, "it halted")
}

func TestAPoisonInputIsSkippedWithoutAReboot(t *testing.T) {
	s := servingFake(t)
	s.upset(nudge{Poison: true}, adminapi.HostHalted, 1)
	_, err := s.Reboot(t.Context(), longTime, nil)
	testenv.Must(t, err)
	s.await(adminapi.HostHalted, 2)
	status, err := s.Status(t.Context())
	testenv.Must(t, err)
	copied := filepath.Join(t.TempDir(), "copy")
	_, err = archive.Backup(t.Context(), s.Admin, copied, archive.BackupOptions{})
	testenv.Must(t, err)
	_, err = datadir.Replay(t.Context(), copied, s.host.Load().newService, 0)
	if p, ok := errors.AsType[*adminapi.Poison](err); !ok || p.Input() != status.Poison.Input() {
		t.Fatalf("the backup replays to %v, and the node has %v", err, status.Poison)
	}

	_, err = s.Skip(t.Context(), status.Poison.Sequence, true, nil)
	testenv.Must(t, err)
	s.await(adminapi.HostServing, 2)
	s.expectNudges(2)
	_, err = s.Upgrade(t.Context(), fakeBuild("mended"), longTime, nil)
	testenv.Must(t, err)
	s.expectNudges(3)
}

func TestADamagedJournalIsBackedUpAsFarAsItIsSound(t *testing.T) {
	s := servingFake(t)
	before, err := s.Status(t.Context())
	testenv.Must(t, err)
	mark := nudge{Hang: true, BreakSnapshots: true}
	_, err = s.call(t.Context(), mark)
	testenv.Must(t, err)
	s.expectNudges(3)
	_, err = s.Snapshot(t.Context())
	testenv.FailsWith(t, err, "panicked: no snapshot")
	s.expectNudges(4)

	var record []byte
	dir := filepath.Join(s.dir, "node")
	testenv.Must(t, journal.Read(dir, func(r *journal.Record) error {
		if r.Type == mark.TypeID() && r.Payload()[0] == 1 {
			record = bytes.Clone(r.Bytes())
		}
		return nil
	}))
	testenv.Must(t, filepath.WalkDir(dir, func(path string, _ os.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, record) {
			testenv.FlipByte(t, path, int64(bytes.Index(data, record)+len(record)-1))
		}
		return err
	}))
	if after, err := s.Reboot(t.Context(), longTime, nil); err != nil || !strings.Contains(after.Fault, "damaged") {
		t.Fatalf("%+v, %v", after, err)
	}
	copied, err := archive.Backup(t.Context(), s.Admin, filepath.Join(t.TempDir(), "copy"), archive.BackupOptions{})
	if err != nil || copied.Last < before.Committed {
		t.Errorf("the backup ends at %d, and %d are sound: %v", copied.Last, before.Committed, err)
	}
	if text := s.console.Read().Log; !strings.Contains(text, "Spindle is serving\n  role       primary\n  addresses  requests 127.") {
		t.Errorf("the console has %s", text)
	}
}

func TestOnlyAHangStarvesTheWatchdog(t *testing.T) {
	const limit = time.Second
	t.Parallel()
	// Idle, a logic stage with a thread of its own takes no turn by itself.
	s := newFakeServer(t, noAuth+`threads = [{stages = ["logic"], wait = "block"}, {stages = ["receive", "journal", "send"], wait = "block"}]`, nil)
	s.await(adminapi.HostServing, 1)
	s.expectNudges(1)
	s.outlast(limit)

	slow := make(chan struct{})
	s.slowReplay.Store(&slow)
	_, err := adminport.Ask[adminapi.HostStatus](t.Context(), adminport.Target(s.Client), http.MethodPost, "/host/reboot", nil)
	testenv.Must(t, err)
	s.await(adminapi.HostStarting, 2)
	_, err = s.Status(t.Context())
	testenv.FailsWith(t, err, "starting")
	s.outlast(100 * time.Millisecond)
	s.outlast(limit)
	close(slow)

	for boot := int64(2); boot < 2+maxCrashes; boot++ {
		s.await(adminapi.HostServing, boot)
		h := s.host.Load()
		h.mu.Lock()
		h.hangLimit = limit / 2
		h.mu.Unlock()
		s.hang.Store(new(make(chan struct{})))
		s.upset(nudge{Hang: true}, map[bool]adminapi.HostState{false: adminapi.HostServing, true: adminapi.HostHalted}[boot > maxCrashes], boot+1)
	}
	logs, err := s.Logs(t.Context())
	if err != nil || s.resets.Load() != maxCrashes || !strings.Contains(logs.Crash, "has hung") || !strings.Contains(logs.Crash, "moody") {
		t.Fatalf("%d resets, and the crash is %.300q: %v", s.resets.Load(), logs.Crash, err)
	}
	if after, err := s.Reboot(t.Context(), longTime, nil); err != nil || after.State != adminapi.HostServing {
		t.Errorf("%+v, %v", after, err)
	}
}

func TestAConfigurationIsKeptOnlyIfTheNodeIsReachedAgain(t *testing.T) {
	s := servingFake(t)
	moved := adminapi.Client{Admin: netip.AddrPortFrom(s.Admin.Addr(), 7410)}
	change := func(text string, within time.Duration, after adminapi.Client) error {
		_, err := s.Configure(t.Context(), adminapi.ConfigChange{Config: []byte(plainConfig + text), Within: within}, after, nil)
		return err
	}
	testenv.FailsWith(t, change(noAuth+"lisen = 1\n", longTime, s.Client), "nothing was changed")
	testenv.FailsWith(t, change("node_key = \"node.key\"\n", longTime, s.Client), "no key file")
	s.await(adminapi.HostServing, 1)
	testenv.FailsWith(t, change(noAuth+"[[threads]]\nstages = [\"logic\"]\ncpu = 999\n", longTime, s.Client), "the node halted")
	elsewhere := noAuth + "admin = \"0.0.0.0:7410\"\n"
	testenv.FailsWith(t, change(elsewhere, time.Second, s.Client), "nobody confirmed it within 1s")
	s.expectNudges(2)

	testenv.Must(t, change(elsewhere, longTime, moved))
	_, err := moved.Reboot(t.Context(), longTime, nil)
	testenv.Must(t, err)
	if text, err := moved.Configuration(t.Context()); err != nil || text != plainConfig+elsewhere {
		t.Errorf("%q, %v", text, err)
	}
}

func TestAKeyIsRenewedWithoutAReboot(t *testing.T) {
	t.Parallel()
	dir, expires := filepath.Join(t.TempDir(), "keys"), time.Now().AddDate(1, 0, 0)
	authority, err := keys.Init(dir)
	testenv.Must(t, err)
	defer authority.Close()
	node := keys.Holder{Role: keys.RoleNode, Name: "a"}
	_, err = authority.Add([]keys.Holder{node, {Role: keys.RoleOperator, Name: "ana"}, {Role: keys.RoleReader, Name: "mon"}}, expires)
	testenv.Must(t, err)
	_, err = authority.Rotate([]keys.Holder{node}, expires)
	testenv.Must(t, err)
	first, err1 := os.ReadFile(filepath.Join(dir, "node-a.key"))
	second, err2 := os.ReadFile(filepath.Join(dir, "node-a.2.key"))
	operator, err3 := keys.LoadAdmin(filepath.Join(dir, "operator-ana.key"))
	reader, err4 := keys.LoadAdmin(filepath.Join(dir, "reader-mon.key"))
	testenv.Must(t, errors.Join(err1, err2, err3, err4))
	s := newFakeServer(t, "node_key = \"node.key\"\n", first)
	s.TLS = reader.ClientTLS()
	s.await(adminapi.HostServing, 1)
	for _, request := range []string{"GET logs", "GET config", "POST config", "POST confirm", "POST reboot", "POST upgrade", "POST rollback", "POST bench"} {
		method, path, _ := strings.Cut(request, " ")
		_, err := adminport.Ask[adminapi.HostStatus](t.Context(), adminport.Target(s.Client), method, "/host/"+path, []byte("{}"))
		testenv.FailsWith(t, err, "operator's key")
	}

	s.TLS = operator.ClientTLS()
	expectKey := func(number uint32, boots int64) {
		t.Helper()
		s.await(adminapi.HostServing, boots)
		testenv.Await(t, "the key", func() bool {
			status, err := s.Status(t.Context())
			return err == nil && status.Keys.Number == number
		})
	}
	status, err := s.Status(t.Context())
	testenv.Must(t, err)
	old := status.Keys.Number
	_, err = adminport.Post[adminapi.HostStatus](t.Context(), adminport.Target(s.Client), "/host/config", adminapi.ConfigCommand{ConfigChange: adminapi.ConfigChange{Key: second, Within: time.Second}, ID: "unconfirmed"})
	testenv.Must(t, err)
	testenv.Await(t, "the change to be undone", func() bool { return s.await(adminapi.HostServing, 1).LastChange.Undone != "" })
	expectKey(old, 1)
	_, err = s.Configure(t.Context(), adminapi.ConfigChange{Key: second, Within: longTime}, s.Client, nil)
	testenv.Must(t, err)
	expectKey(old+1, 1)
	for want, key := range map[string][]byte{"name the newest file": first, "damaged": first[:200]} {
		_, err = s.Configure(t.Context(), adminapi.ConfigChange{Key: key, Within: longTime}, s.Client, nil)
		testenv.FailsWith(t, err, want)
	}
	_, err = s.Reboot(t.Context(), longTime, nil)
	testenv.Must(t, err)
	expectKey(old+1, 2)
}

func TestABadConfigurationIsShownAndStays(t *testing.T) {
	t.Parallel()
	s := newFakeServer(t, "lisen = 1\n", nil)
	testenv.Await(t, "the fault", func() bool { return strings.Contains(s.console.Read().Log, "Spindle is halted") })
	if s.outlast(100 * time.Millisecond); s.boots.Load() != 1 || !strings.Contains(s.console.Read().Log, "  fault      line 4") {
		t.Errorf("it has booted %d times", s.boots.Load())
	}
}

func TestABenchmarkHasTheMachineToItself(t *testing.T) {
	s := servingFake(t)
	_, err := s.Measure(t.Context(), []byte(`"bad"`), true, nil)
	testenv.FailsWith(t, err, "no such suite")
	if _, err := s.Measure(t.Context(), []byte(`"good"`), false, nil); !errors.As(err, new(*adminport.DangerError)) {
		t.Fatalf("unconfirmed: %v", err)
	}
	if result, err := s.Measure(t.Context(), []byte(`"good"`), true, nil); err != nil || string(result) != `"measuring"` {
		t.Fatalf("%s, %v", result, err)
	}
	s.expectNudges(2)

	ctx, interrupt := context.WithCancel(t.Context())
	go func() { _, _ = s.Measure(ctx, []byte(`"endless"`), true, nil) }()
	s.await(adminapi.HostMeasuring, 1)
	interrupt()
	s.await(adminapi.HostServing, 2)
	s.expectNudges(3)
}

func TestAClusterIsUpgradedNodeByNode(t *testing.T) {
	t.Parallel()
	var servers []*fakeServer
	var clients []adminapi.Client
	for _, own := range []string{`name = "a"`, `name = "b"`, "name = \"w\"\nrole = \"witness\""} {
		s := newFakeServer(t, noAuth+"[cluster]\nack_timeout = \"5s\"\nfailover_timeout = \"10s\"\n"+own, nil)
		s.await(adminapi.HostServing, 1)
		servers, clients = append(servers, s), append(clients, s.Client)
	}
	a, b := servers[0], servers[1]
	_, err := adminapi.InitCluster(t.Context(), clients, nil)
	testenv.Must(t, err)
	a.expectNudges(1)
	var asked []string
	upgrade := func(build string) (adminapi.Rollout, error) {
		asked = nil
		return a.UpgradeCluster(t.Context(), fakeBuild(build), longTime, func(o adminapi.Outage) error {
			asked = append(asked, fmt.Sprint(o.Name, " ", o.Pauses, " ", o.AtRisk))
			return nil
		}, nil)
	}

	done, err := upgrade("allergic") // A witness applies nothing, and so does not mind.
	if testenv.FailsWith(t, err, "stopped at b"); !slices.Equal(done.Upgraded, []string{"w"}) || a.boots.Load() != 1 {
		t.Fatalf("%+v, and the primary has booted %d times", done, a.boots.Load())
	}
	testenv.Await(t, "the votes to settle", func() bool {
		_, s, err := a.Primary(t.Context())
		return err == nil && s.Cluster.Settled
	})
	if done, err = upgrade("second"); err != nil || !slices.Equal(asked, []string{"w false false", "b false true", "a false true"}) {
		t.Fatalf("%+v after %q: %v", done, asked, err)
	}
	b.expectNudges(2)
	if done, err = upgrade("second"); err != nil || len(done.PassedOver) != 3 || len(asked) != 0 {
		t.Errorf("again: %+v, %v", done, err)
	}

	// A member that halts must not save the state that a panic has left.
	b.upset(nudge{Poison: true}, adminapi.HostHalted, 4)
	status, err := b.Status(t.Context())
	testenv.Must(t, err)
	if taken, err := b.Snapshot(t.Context()); err != nil || taken.Sequence != status.Poison.Sequence-1 {
		t.Errorf("a snapshot at %d, with the poison at %d: %v", taken.Sequence, status.Poison.Sequence, err)
	}
}

func TestAHaltedHostStillAnswersItsMonitors(t *testing.T) {
	s := servingFake(t)
	testenv.MonitorGets(t, s.Admin, "/readyz", 200)
	testenv.MonitorGets(t, s.Admin, "/metrics", 200, `spindle_host_state{state="serving"} 1`, "spindle_latency_seconds_count")
	expectHalted := func(s *fakeServer, why string) {
		testenv.MonitorGets(t, s.Admin, "/healthz", 503, "halted", why)
		testenv.MonitorGets(t, s.Admin, "/readyz", 503, "halted")
		testenv.MonitorGets(t, s.Admin, "/metrics", 200, `spindle_host_state{state="halted"} 1`, `spindle_role{role="halted"} 1`, "spindle_healthy 0")
		_, err := s.Profile(t.Context(), "goroutine", 1)
		testenv.Must(t, err)
	}
	s.upset(nudge{Poison: true}, adminapi.HostHalted, 1)
	expectHalted(s, "poisoned")

	nodeless := newFakeServer(t, noAuth+"[[threads]]\nstages = [\"logic\"]\n", nil) // It leaves stages out.
	nodeless.await(adminapi.HostHalted, 1)
	expectHalted(nodeless, "receive")
}

func TestNTPAlarms(t *testing.T) {
	for want, report := range map[string]image.ClockReport{"": {OffsetUs: -1000}, "3s off its NTP servers": {OffsetUs: -3e6}, "not kept by NTP: timeout": {Error: "timeout"}} {
		if alarms := ntpAlarms(report); len(alarms) != min(len(want), 1) || !strings.Contains(strings.Join(alarms, "\n"), want) {
			t.Errorf("got %q, want %q", alarms, want)
		}
	}
}
