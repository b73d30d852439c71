package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/spindle/spindle/internal/testenv"
)

func TestDemoCleansUpAfterASignal(t *testing.T) {
	testenv.Slow(t)
	for signal, after := range map[syscall.Signal]string{
		syscall.SIGINT: "Sending", syscall.SIGTERM: "SIGKILL", syscall.SIGHUP: "Restarting", syscall.SIGQUIT: "Started", syscall.SIGPIPE: "Sending",
	} {
		scratch := diskDir(t)
		demo := exec.Command(program, "demo", "--count", "100000")
		demo.Env = append(os.Environ(), "TMPDIR="+scratch)
		stderr, err := demo.StderrPipe()
		must(t, err)
		must(t, demo.Start())
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			if !strings.Contains(lines.Text(), after) {
				continue
			}
			if signal == syscall.SIGPIPE {
				must(t, stderr.Close())
			} else {
				must(t, demo.Process.Signal(signal))
			}
		}
		_ = demo.Wait() // It may have finished before the signal came.
		if left, _ := os.ReadDir(scratch); len(left) > 0 {
			t.Errorf("%v: the demo left %v behind", signal, left)
		}
		commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		for _, name := range commands {
			if command, _ := os.ReadFile(name); strings.Contains(string(command), scratch) {
				t.Errorf("%v: %q still runs", signal, command)
			}
		}
	}
}
