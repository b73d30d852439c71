package main

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spindle/spindle/affinity"
	"github.com/spindle/spindle/busyspin"
	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/image"
	"github.com/spindle/spindle/internal/keys"
	"github.com/spindle/spindle/internal/testenv"
)

func TestTradesInTheBootedImage(t *testing.T) {
	testenv.Slow(t)
	testenv.Tool(t, "qemu-system-x86_64")
	dir := t.TempDir()
	disk, authority := filepath.Join(dir, "node.img"), filepath.Join(dir, "keys")
	here.run(t, "keys", "init", authority)
	for _, holder := range [][]string{{"client", "1-1000"}, {"reader", "test"}, {"node", "guest"}} {
		here.run(t, "keys", "add", holder[0], holder[1], "--dir", authority)
	}
	t.Setenv("SPINDLE_KEY", filepath.Join(authority, "client-1.key"))
	t.Setenv("SPINDLE_ADMIN_KEY", filepath.Join(authority, "reader-test.key"))
	config := writeFile(t, dir, "node.toml", "node_key = \"keys/node-guest.key\"\nmax_spinners = 2\n")
	here.run(t, "image", "build", "-o", disk, "--config", config)

	g := boot(t, disk)
	eachFlow(t, func(t *testing.T, f flow) {
		here.trade(t, f, "--to", g.listen.String(), "--feed", g.feed.String(), "--timeout", "2m")
	})
	status := here.status(t, g.admin)
	if status.PacketPath != "xdp-copy" || !status.DirectIO {
		t.Errorf("packet path %s, direct I/O %v: %q", status.PacketPath, status.DirectIO, status.Missing)
	}
	if m := status.System; !m.Restarted || m.Slot != "spindle-a.efi" || m.LockedBytes < 32<<20 || m.HugePageBytes < 32<<20 || len(status.Notices) > 0 {
		t.Errorf("%+v, with the notices %q", m, status.Notices)
	}
	if got, want := status.Host.Manifest, manifestOf(t, disk); got.ID != want.ID || got.Kernel != want.Kernel.Version {
		t.Errorf("the guest runs %v, and %s was built", got, want.ID)
	}
	checkIsolated(t, status)
	here.run(t, "tune", "check", "--admin", g.admin.String())
}

func manifestOf(t *testing.T, disk string) image.Manifest {
	text, err := os.ReadFile(strings.TrimSuffix(disk, ".img") + ".manifest.json")
	must(t, err)
	return decode[image.Manifest](t, text)
}

func checkIsolated(t *testing.T, status adminapi.Status) {
	var stages []string
	for _, thread := range status.Threads {
		if thread.Stages[0] == "writer" {
			if thread.Allowed != affinity.NewCPUSet(0, 1, 2, 3).Difference(status.System.Isolated) {
				t.Errorf("the writer may run on %v", thread.Allowed)
			}
			continue
		}
		stages = append(stages, thread.Stages...)
		if thread.CPU < 1 || thread.Allowed != affinity.NewCPUSet(thread.CPU) || !thread.Isolated || thread.Wait != busyspin.Spin {
			t.Errorf("not spinning alone on an isolated CPU: %+v", thread)
		}
	}
	if slices.Sort(stages); !slices.Equal(stages, []string{"journal", "logic", "receive", "send"}) {
		t.Errorf("stages: %v", stages)
	}
}

type guest struct{ listen, feed, admin netip.AddrPort }

// boot returns once the guest serves, and pulls its plug when the test ends.
func boot(t *testing.T, disk string) guest {
	reader, err := keys.LoadAdmin(os.Getenv("SPINDLE_ADMIN_KEY"))
	must(t, err)
	g := freePorts(t)
	qemu := here.start(t, "image", "run", disk, "--listen", g.listen.String(), "--feed", g.feed.String(), "--admin", g.admin.String())
	running, exited := context.WithCancelCause(context.Background())
	go func() { exited(errors.Join(errors.New("image run ended"), qemu.Wait())) }()
	t.Cleanup(func() {
		<-running.Done()
		if t.Failed() {
			t.Logf("console:\n%s%s", &qemu.stdout, &qemu.stderr)
		}
	})
	ctx, cancel := context.WithTimeout(running, 4*time.Minute)
	defer cancel()
	for poll := time.Tick(100 * time.Millisecond); ; <-poll {
		if _, err := (adminapi.Client{Admin: g.admin, TLS: reader.ClientTLS()}).Status(ctx); err == nil {
			return g
		}
		must(t, context.Cause(ctx))
	}
}

func freePorts(t *testing.T) guest {
	udp := func() *net.UDPConn {
		conn, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		must(t, err)
		return conn
	}
	listen, feed := udp(), udp()
	admin, err := net.Listen("tcp4", "127.0.0.1:0")
	must(t, err)
	must(t, errors.Join(listen.Close(), feed.Close(), admin.Close()))
	parse := func(a net.Addr) netip.AddrPort { return netip.MustParseAddrPort(a.String()) }
	return guest{parse(listen.LocalAddr()), parse(feed.LocalAddr()), parse(admin.Addr())}
}
