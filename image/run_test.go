package image

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/spindle/spindle/internal/testenv"
)

// blankDisk passes for an image, and boots no further than the firmware.
func blankDisk(t *testing.T) string {
	data := make([]byte, 1<<20)
	copy(data[512:], "EFI PART")
	return tempFile(t, data)
}

func TestRunRefusesBadOptions(t *testing.T) {
	udp, udpErr := net.ListenPacket("udp4", "127.0.0.1:0")
	tcp, tcpErr := net.Listen("tcp4", "127.0.0.1:0")
	must(t, udpErr, tcpErr)
	defer udp.Close()
	defer tcp.Close()
	image := blankDisk(t)
	forwarding := func(protocol, host string) RunOptions {
		return RunOptions{Image: image, Forwards: []Forward{{protocol, netip.MustParseAddrPort(host), 1}}}
	}
	for _, c := range []struct {
		options   RunOptions
		complaint string
	}{
		{RunOptions{Image: image + "x"}, "no such file"},
		{RunOptions{Image: t.TempDir()}, "no image file"},
		{RunOptions{Image: tempFile(t, []byte("text"))}, "no disk image"},
		{RunOptions{Image: image, Cores: -1}, "1 to 255"},
		{RunOptions{Image: image, MemoryMiB: 2}, "at least 256"},
		{forwarding("sctp", "127.0.0.1:1"), "use udp or tcp"},
		{forwarding("udp", "[::1]:1"), "IPv4"},
		{forwarding("tcp", "127.0.0.1:0"), "other than 0"},
		{forwarding("udp", udp.LocalAddr().String()), "udp port " + udp.LocalAddr().String() + " (stop what uses it"},
		{forwarding("tcp", tcp.Addr().String()), "tcp port " + tcp.Addr().String() + " (stop what uses it"},
	} {
		expectError(t, Run(t.Context(), c.options), c.complaint)
	}
}

func TestOneImageServesOneGuestUntilCancelled(t *testing.T) {
	testenv.Slow(t)
	if _, err := findQEMU(false); err != nil {
		testenv.Missing(t, "QEMU and OVMF")
	}
	options := RunOptions{Image: blankDisk(t), Cores: 1, MemoryMiB: minMemoryMiB}
	ctx, stop := context.WithTimeout(t.Context(), 2*time.Minute)
	defer stop()
	started, markStarted := context.WithCancel(ctx)
	defer markStarted()
	first, result := options, make(chan error, 1)
	first.Console = &firstOutput{then: markStarted}
	go func() { result <- Run(ctx, first); markStarted() }()
	<-started.Done()
	expectError(t, Run(ctx, options), "another guest is running")
	stop()
	must(t, <-result)
}

func TestResetIsAnErrorAndPowerOffIsNot(t *testing.T) {
	for reason, fails := range map[string]bool{"guest-reset": true, "guest-shutdown": false} {
		monitor := scriptedMonitor{strings.NewReader(`{"QMP": {}} {"return": {}} {"event": "SHUTDOWN", "data": {"guest": true, "reason": "` + reason + `"}}`)}
		m := newMonitor(monitor)
		m.follow()
		if err := describeExit(nil, m, ""); (err != nil) != fails {
			t.Errorf("%s: got %v", reason, err)
		}
	}
}

type scriptedMonitor struct{ *strings.Reader }

func (scriptedMonitor) Write(p []byte) (int, error) { return len(p), nil }
