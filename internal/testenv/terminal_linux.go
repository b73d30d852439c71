package testenv

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// Terminal is a pseudo-terminal of 80 columns and 24 rows, which keeps all that is written to it.
type Terminal struct {
	// Device is for the program, and Keyboard for the test.
	Device   *os.File
	Keyboard io.Writer

	t     testing.TB
	mu    sync.Mutex
	shown bytes.Buffer
}

// NewTerminal returns one that closes with the test.
func NewTerminal(t testing.TB) *Terminal {
	t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	must(t, "open a terminal", err)
	master := os.NewFile(uintptr(fd), "ptmx")
	t.Cleanup(func() { _ = master.Close() })
	must(t, "unlock the terminal", unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	must(t, "size the terminal", unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	must(t, "name the terminal", err)
	device, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, "open the terminal's device", err)
	t.Cleanup(func() { _ = device.Close() })
	term := &Terminal{Device: device, Keyboard: master, t: t}
	go func() { _, _ = io.Copy(screen{term}, master) }() // It ends when the terminal closes.
	return term
}

type screen struct{ *Terminal }

func (s screen) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shown.Write(p)
}

// Await waits until a pattern has been shown, and returns and forgets all up to its end.
func (term *Terminal) Await(pattern string) (shown string) {
	term.t.Helper()
	found, wanted := false, regexp.MustCompile("(?s)"+pattern)
	defer func() {
		if !found {
			term.t.Logf("the terminal ends with: %q", shown[max(len(shown)-3000, 0):])
		}
	}()
	Await(term.t, "the terminal to show "+pattern, func() bool {
		term.mu.Lock()
		defer term.mu.Unlock()
		shown = term.shown.String()
		if at := wanted.FindStringIndex(shown); at != nil {
			shown, found = string(term.shown.Next(at[1])), true
		}
		return found
	})
	return shown
}
