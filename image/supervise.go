package image

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/spindle/spindle/image/internal/relay"
)

// The sockets that QEMU inherits.
const (
	hubFD = 3 + iota
	monitorFD
)

// supervise runs QEMU to its end, with the relay on its hub, and says how it ended.
func (q qemu) supervise(ctx context.Context, args []string, console io.Writer, udp *relay.Relay) error {
	hub, theirHub, err := socketPair()
	if err != nil {
		return err
	}
	defer hub.Close()
	monitor, theirMonitor, err := socketPair()
	if err != nil {
		return errors.Join(err, theirHub.Close())
	}
	defer monitor.Close()

	var reason string
	var listeners sync.WaitGroup
	listeners.Go(func() { udp.Serve(hub) })
	listeners.Go(func() { reason = shutdownReason(monitor) })

	var stderr bytes.Buffer
	cmd := q.command(ctx, append(args, "-chardev", fmt.Sprintf("socket,id=qmp,fd=%d", monitorFD), "-mon", "qmp,mode=control"))
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = console, &stderr, []*os.File{theirHub, theirMonitor}
	err = errors.Join(runTied(cmd), theirHub.Close(), theirMonitor.Close())
	listeners.Wait()

	select {
	case <-ctx.Done():
		return nil
	default:
		return describeExit(err, reason, strings.TrimSpace(stderr.String()))
	}
}

func describeExit(err error, reason, stderr string) error {
	switch {
	case err != nil && strings.Contains(stderr, `"write" lock`):
		return errors.New("another guest is running from this image: stop it, or run a copy")
	case err != nil:
		return fmt.Errorf("QEMU failed: %w: %s", err, stderr)
	case reason == "guest-reset":
		return errors.New("the guest reset itself, as it does after a crash: its console shows why")
	}
	return nil
}

func (q qemu) command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, q.path, args...)
	cmd.Cancel = func() error { return cmd.Process.Signal(unix.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second // Then it is killed.
	return cmd
}

// runTied runs a child that the kernel kills if this process dies. The signal follows the thread
// that started the child, so that thread is kept alive.
func runTied(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	return cmd.Run()
}

func socketPair() (ours net.Conn, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("make a socket for QEMU: %w", err)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "ours"), os.NewFile(uintptr(fds[1]), "theirs")
	defer file.Close()
	if ours, err = net.FileConn(file); err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// shutdownReason follows QEMU's monitor to its end, and returns why QEMU stopped, if it said so.
func shutdownReason(monitor io.ReadWriter) (reason string) {
	fmt.Fprintln(monitor, `{"execute":"qmp_capabilities"}`) // Events start after this.
	for decoder := json.NewDecoder(monitor); ; {
		var message struct {
			Event string
			Data  struct{ Reason string }
		}
		if decoder.Decode(&message) != nil {
			return reason
		}
		if message.Event == "SHUTDOWN" {
			reason = message.Data.Reason
		}
	}
}
