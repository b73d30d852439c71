package tour_test

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/examples/venue/internal/venuetest"
)

// up is a running `venue up`.
type up struct {
	*exec.Cmd
	lines   *bufio.Scanner
	printed string
}

func startUp(t *testing.T, args ...string) *up {
	u := &up{Cmd: exec.CommandContext(t.Context(), venuetest.Program(t), append([]string{"up"}, args...)...)}
	u.Stderr, u.SysProcAttr = t.Output(), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stdout, err := u.StdoutPipe()
	if err == nil {
		err = u.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = u.Wait() })
	u.lines = bufio.NewScanner(stdout)
	return u
}

// expect reads on until what has been printed matches.
func (u *up) expect(t *testing.T, pattern string) string {
	t.Helper()
	for wanted := regexp.MustCompile(pattern); ; u.printed += u.lines.Text() + "\n" {
		if match := wanted.FindStringSubmatch(u.printed); match != nil {
			return match[len(match)-1]
		}
		if !u.lines.Scan() {
			t.Fatalf("no %s in:\n%s", pattern, u.printed)
		}
	}
}

func (u *up) pids(t *testing.T) []string {
	return regexp.MustCompile(`\b\d+\b`).FindAllString(u.expect(t, `Processes +(.*)\n`), -1)
}

// alive does not count a zombie, which only waits for init.
func alive(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestUpTradesAndGoesOnAfterAKill(t *testing.T) {
	if _, err := local.PostgresPrograms(); err != nil {
		venuetest.Missing(t, "PostgreSQL's server")
	}
	dir := venuetest.Dir(t) + "/a venue's data"
	rows := []string{`a +3 +AAPL +201\.37 +60 +1 +2 +buy`, `b +3 +ES +6012\.75 +60 +3 +4 +buy`}

	first := startUp(t, "--dir", dir)
	for _, pattern := range append(rows, `ES +BEN has bought 60 at 6012\.75`, "The venue is up") {
		first.expect(t, pattern)
	}
	victim, _ := strconv.Atoi(first.expect(t, `reporter (\d+),`))
	if err := syscall.Kill(victim, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	pids := append(first.pids(t), first.expect(t, `reporter had ended, and runs again as process (\d+)`))
	if err := first.Process.Kill(); err != nil || len(pids) != 10 {
		t.Fatal(err, pids)
	}
	for _, pid := range pids {
		venuetest.Await(t, "the end of "+pid, func() bool { return !alive(pid) })
	}

	second := startUp(t, "--dir", dir)
	for _, pattern := range append(rows, "The venue is up") {
		second.expect(t, pattern)
	}
	if strings.Count(second.printed, "AAPL") != 1 {
		t.Errorf("it has traded again:\n%s", second.printed)
	}
	if err := errors.Join(second.Process.Signal(syscall.SIGINT), second.Wait()); err != nil {
		t.Error(err)
	}
	for _, pid := range second.pids(t) {
		if alive(pid) {
			t.Errorf("%s is still there", pid)
		}
	}
}
