package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/image/qemu"
	"github.com/spindle/spindle/internal/keys"
	"github.com/spindle/spindle/netpath/client"
)

// The messages of testdata/fickle.
type (
	fickleAdd struct {
		Amount              int32
		Hang, Crash, Poison bool
	}
	fickleTotal struct{ Value int64 }
)

func (fickleAdd) TypeID() uint16   { return 1 }
func (fickleTotal) TypeID() uint16 { return 2 }

// flashed is a guest that runs testdata/fickle with keys, and may reboot.
type flashed struct {
	*qemu.Guest
	guest
	dir, disk string
	node      adminapi.Client
	clientKey *client.Key
	life      context.Context
	total     int64

	mu      sync.Mutex
	console bytes.Buffer
}

func newFlashed(t *testing.T, config string) *flashed {
	f := &flashed{dir: diskDir(t), guest: freePorts(t), life: t.Context()}
	authority := filepath.Join(f.dir, "keys")
	here.run(t, "keys", "init", authority)
	for _, holder := range [][]string{{"client", "1"}, {"operator", "ana"}, {"node", "a"}} {
		here.run(t, "keys", "add", holder[0], holder[1], "--dir", authority)
	}
	t.Setenv("SPINDLE_ADMIN_KEY", filepath.Join(authority, "operator-ana.key"))
	operator, err := keys.LoadAdmin(os.Getenv("SPINDLE_ADMIN_KEY"))
	must(t, err)
	f.node = adminapi.Client{Admin: f.admin, TLS: operator.ClientTLS()}
	f.clientKey, err = client.LoadKey(filepath.Join(authority, "client-1.key"))
	must(t, err)
	f.configFile(t, config)
	f.disk = strings.TrimSuffix(f.build(t, "first"), ".efi") + ".img"
	t.Cleanup(func() {
		if f.Guest != nil {
			_ = f.Wait()
		}
		if t.Failed() {
			t.Logf("console:\n%s", f.shown())
		}
	})
	return f
}

func (f *flashed) configFile(t *testing.T, more string) string {
	return writeFile(t, f.dir, "node.toml", "node_key = \"keys/node-a.key\"\nmax_spinners = 1\nsegment_mib = 1\nwatchdog = \"15s\"\n"+more)
}

// build returns the path of an .efi file.
func (f *flashed) build(t *testing.T, flavour string) string {
	name := filepath.Join(f.dir, flavour)
	compile := exec.Command("go", "build", "-o", name, "-ldflags", "-s -X main.flavour="+flavour, "./testdata/fickle")
	compile.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	here.run(t, "image", "build", "-o", name+".img", "--init", name, "--config", filepath.Join(f.dir, "node.toml"))
	return name + ".efi"
}

func (f *flashed) Write(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.console.Write(p)
}

func (f *flashed) shown() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.console.String()
}

func (f *flashed) powerOn(t *testing.T) {
	var err error
	f.Guest, err = qemu.Start(f.life, qemu.Options{
		Image: f.disk, Cores: 2, Watchdog: true, Reboot: true, Screen: true, Console: f, Forwards: []qemu.Forward{
			{Protocol: "udp", Host: f.listen, GuestPort: config.DefaultListenPort},
			{Protocol: "tcp", Host: f.admin, GuestPort: config.DefaultAdminPort},
		},
	})
	must(t, err)
}

// await returns the machine's status once it is in a state, in a boot other than one.
func (f *flashed) await(t *testing.T, state adminapi.HostState, notInBoot string) adminapi.HostStatus {
	t.Helper()
	for deadline := time.Now().Add(6 * time.Minute); ; time.Sleep(200 * time.Millisecond) {
		s, err := f.node.Host(t.Context())
		if err == nil && s.State == state && s.Boot != notInBoot {
			return s
		}
		if time.Now().After(deadline) {
			t.Fatalf("still not %s: %+v, %v", state, s, err)
		}
	}
}

// operate runs a command on the guest, and returns all that it printed.
func (f *flashed) operate(t *testing.T, succeeds bool, args ...string) string {
	t.Helper()
	c := here.start(t, append(args, "--admin", f.admin.String())...)
	if err := c.Wait(); (err == nil) != succeeds {
		t.Fatalf("%v: %v\n%s%s", args, err, &c.stdout, &c.stderr)
	}
	return c.stdout.String() + c.stderr.String()
}

func (f *flashed) call(ctx context.Context, add fickleAdd) (int64, error) {
	session, err := client.Dial(ctx, client.Options{Addrs: []netip.AddrPort{f.listen}, Key: f.clientKey, Timeout: time.Minute})
	if err != nil {
		return 0, err
	}
	defer session.Close()
	total, err := client.Call[fickleTotal](ctx, session, add)
	return total.Value, err
}

// add also checks that the guest has all that was added before.
func (f *flashed) add(t *testing.T, amount int32) {
	t.Helper()
	f.total += int64(amount)
	if got, err := f.call(t.Context(), fickleAdd{Amount: amount}); err != nil || got != f.total {
		t.Fatalf("the total is %d, and should be %d: %v", got, f.total, err)
	}
}

// upset sends a request that gets no answer, and waits for what it does.
func (f *flashed) upset(t *testing.T, add fickleAdd, state adminapi.HostState, notInBoot string) adminapi.HostStatus {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { _, _ = f.call(ctx, add) }()
	return f.await(t, state, notInBoot)
}

func expectText(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%.4000s", want, text)
		}
	}
}

// rot changes each place in the disk's used blocks, from the data partition on, that holds some bytes.
func rot(t *testing.T, disk string, mark []byte) {
	const dataPartition, chunk = 561 << 20, 1 << 20
	file, err := os.OpenFile(disk, os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	found, block := 0, make([]byte, chunk)
	for at := int64(dataPartition); ; at += chunk {
		if at, err = file.Seek(at, unix.SEEK_DATA); err != nil {
			break
		}
		n, err := file.ReadAt(block, at)
		if !errors.Is(err, io.EOF) {
			must(t, err)
		}
		if count := bytes.Count(block[:n], mark); count > 0 {
			found += count
			_, err = file.WriteAt(bytes.ReplaceAll(block[:n], mark, make([]byte, len(mark))), at)
			must(t, err)
		}
	}
	if found == 0 {
		t.Fatalf("%x is not on the disk", mark)
	}
}
