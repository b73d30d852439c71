package host

import (
	"bytes"
	"context"
	"debug/pe"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/image/diary"
	"github.com/spindle/spindle/internal/image/settings"
	"github.com/spindle/spindle/internal/image/slots"
	"github.com/spindle/spindle/internal/testenv"
	"github.com/spindle/spindle/internal/testenv/bootloader"
	"github.com/spindle/spindle/netpath/client"
)

// fakeServer boots real hosts, one after another, from plain folders. A build is a few words that say
// how it behaves.
type fakeServer struct {
	adminapi.Client
	t       *testing.T
	dir     string
	flashed settings.Settings
	host    atomic.Pointer[host]

	boots, feeds, resets atomic.Int64
	hang, slowReplay     atomic.Pointer[chan struct{}]
	console              diary.Diary
}

const plainConfig = "packet_path = \"udp\"\nsegment_mib = 1\nfeed_events = 1024\n"

// newFakeServer gives it a loopback address of its own, so that its ports are the same at each boot.
func newFakeServer(t *testing.T, text string, key []byte) *fakeServer {
	testenv.Slow(t)
	own := netip.AddrFrom4([4]byte{127, byte(1 + rand.N(250)), byte(rand.N(256)), byte(1 + rand.N(250))})
	s := &fakeServer{Client: adminapi.Client{Admin: netip.AddrPortFrom(own, config.DefaultAdminPort)}, t: t, dir: t.TempDir()}
	s.flashed = settings.Settings{Config: []byte(plainConfig + text), Key: key}
	bootloader.Flash(t, s.dir, fakeBuild("first"))
	var running sync.WaitGroup
	running.Go(func() {
		for again := true; again && t.Context().Err() == nil; {
			again = s.boot(t.Context())
		}
	})
	t.Cleanup(func() {
		if running.Wait(); t.Failed() {
			t.Log(s.console.Read().Log)
		}
	})
	return s
}

func fakeBuild(words string) []byte {
	const dataAt = 512
	head := append([]byte("MZ"), make([]byte, 0x3a)...)
	head = append(head, "\x40\x00\x00\x00PE\x00\x00"...)
	head, _ = binary.Append(head, binary.LittleEndian, pe.FileHeader{Machine: pe.IMAGE_FILE_MACHINE_AMD64, NumberOfSections: 2, SizeOfOptionalHeader: 240})
	head, _ = binary.Append(head, binary.LittleEndian, pe.OptionalHeader64{Magic: 0x20b, SectionAlignment: 512, FileAlignment: 512, SizeOfHeaders: dataAt})
	for _, name := range []string{".linux\x00\x00", ".initrd\x00"} {
		head, _ = binary.Append(head, binary.LittleEndian, pe.SectionHeader32{Name: [8]byte([]byte(name)), VirtualSize: 1, SizeOfRawData: 1, PointerToRawData: dataAt})
	}
	return append(append(head, make([]byte, dataAt-len(head))...), words...)
}

func (s *fakeServer) lend(_ bool, use func(string) error) error { return use(s.dir) }

func (s *fakeServer) boot(ctx context.Context) (again bool) {
	started, build := bootloader.Boot(s.t, s.dir)
	is := func(word string) bool { return bytes.Contains(build, []byte(word)) }
	if s.boots.Add(1); is("crashes") {
		return true
	}
	h := &host{
		pace:  pace{look: 10 * time.Millisecond, settle: 100 * time.Millisecond, calm: time.Hour, stop: 20 * time.Second},
		diary: new(diary.Diary), keyFile: filepath.Join(s.dir, "node.key"), bench: s.bench,
		newService: func() service.Service { return &moody{server: s, mended: is("mended"), allergic: is("allergic")} },
	}
	h.log = slog.New(slog.NewTextHandler(io.MultiWriter(h.diary, &s.console), nil))
	var errs [4]error
	h.slots, errs[0] = slots.Open(s.lend, started)
	h.settings, errs[1] = settings.Open(s.lend, s.flashed, false)
	h.crashes, errs[2] = h.diary.Open(filepath.Join(s.dir, "logs"), nil)
	defer h.diary.Close()
	now, _ := h.settings.InForce()
	if errs[3] = writeKey(h.keyFile, now.Key); errors.Join(errs[:]...) != nil {
		s.t.Error(errs)
		return false
	}
	h.hardware = hardware{
		watchdog: s, show: func(text string) { fmt.Fprint(&s.console, text) }, kernelLog: func() string { return "" }, serving: func() func() { return func() {} },
		prepare: func(ctx context.Context) (config.Config, error) {
			if is("has no driver") {
				<-ctx.Done()
			}
			c, err := config.ParseImage(now.Config)
			if err != nil {
				return c, errors.Join(err, errNoAdmin)
			}
			if c.Data, c.Log = filepath.Join(s.dir, "node"), h.log; c.NodeKey != "" {
				c.NodeKey = h.keyFile
			}
			return c.On(s.Admin.Addr()), nil
		},
	}
	s.host.Store(h)
	return h.live(ctx)
}

func (s *fakeServer) String() string { return "fake" }

func (s *fakeServer) Feed() error { s.feeds.Add(1); return nil }

// SetTimeout is called only to have the machine reset.
func (s *fakeServer) SetTimeout(time.Duration) error {
	s.resets.Add(1)
	s.host.Load().end(errReboot)
	if hang := s.hang.Swap(nil); hang != nil {
		close(*hang)
	}
	return nil
}

func (s *fakeServer) bench(request json.RawMessage) (func(context.Context, string) (json.RawMessage, error), error) {
	if string(request) == `"bad"` {
		return nil, errors.New("no such suite")
	}
	return func(ctx context.Context, _ string) (json.RawMessage, error) {
		if string(request) == `"endless"` {
			<-ctx.Done()
		}
		return json.Marshal(s.host.Load().glance().state)
	}, nil
}

func (s *fakeServer) await(state adminapi.HostState, boots int64) (status adminapi.HostStatus) {
	s.t.Helper()
	testenv.Await(s.t, fmt.Sprintf("boot %d to be %s", boots, state), func() bool {
		if s.boots.Load() != boots {
			return false
		}
		var err error
		status, err = s.Host(s.t.Context())
		return err == nil && status.State == state
	})
	return status
}

// outlast returns once the watchdog has been fed for several times the limit that it sets.
func (s *fakeServer) outlast(limit time.Duration) {
	s.t.Helper()
	h := s.host.Load()
	h.mu.Lock()
	h.hangLimit = limit
	h.mu.Unlock()
	enough := s.feeds.Load() + int64(2*limit/h.look)
	testenv.Await(s.t, "the watchdog to be fed", func() bool { return s.feeds.Load() > enough || s.resets.Load() > 0 })
	if s.resets.Load() > 0 {
		s.t.Fatal("it was reset")
	}
}

func (s *fakeServer) call(ctx context.Context, n nudge) (int64, error) {
	session, err := client.Dial(ctx, client.Options{Addrs: []netip.AddrPort{netip.AddrPortFrom(s.Admin.Addr(), config.DefaultListenPort)}})
	if err != nil {
		return 0, err
	}
	defer session.Close()
	reply, err := client.Call[nudged](ctx, session, n)
	return reply.Times, err
}

func (s *fakeServer) expectNudges(want int64) {
	s.t.Helper()
	if got, err := s.call(s.t.Context(), nudge{}); err != nil || got != want {
		s.t.Fatalf("nudge %d, want %d: %v", got, want, err)
	}
}

func (s *fakeServer) upset(n nudge, state adminapi.HostState, boots int64) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	go func() { _, _ = s.call(ctx, n) }()
	s.await(state, boots)
}

// moody counts nudges.
type moody struct {
	server           *fakeServer
	mended, allergic bool
	nudged
}

type (
	nudge  struct{ Hang, Poison, BreakSnapshots bool }
	nudged struct{ Times, Broken int64 }
)

func (nudge) TypeID() uint16 { return 1 }

func (nudged) TypeID() uint16 { return 2 }

func (*moody) Name() string { return "moody" }

func (m *moody) Register(r *service.Registry) {
	service.Handle(r, func(_ *service.Context, n *nudge) (nudged, error) {
		if slow := m.server.slowReplay.Load(); slow != nil {
			<-*slow
		}
		if hang := m.server.hang.Load(); n.Hang && hang != nil {
			<-*hang
		}
		if m.Times++; n.BreakSnapshots {
			m.Broken++
		}
		if n.Poison && !m.mended || m.allergic {
			panic("poisoned")
		}
		return m.nudged, nil
	})
}

func (m *moody) Snapshot(w io.Writer) error {
	if m.Broken > 0 {
		panic("no snapshot")
	}
	return binary.Write(w, binary.LittleEndian, m.nudged)
}

func (m *moody) Restore(r io.Reader) error { return binary.Read(r, binary.LittleEndian, &m.nudged) }
